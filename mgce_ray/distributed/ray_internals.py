"""Every private name of Ray that this package uses, and what happens when a release of Ray drops one.

A convenience or an optimisation falls back to the plain call. A guard of privacy or safety stops the command.
`tests/distributed/test_ray_internals.py` fails when a name disappears.
"""

import inspect
import os
import pkgutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple
from unittest import mock

import ray

from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log

# Guards.
LISTEN_BEYOND_LOOPBACK = "ray._private.ray_constants:ENABLE_RAY_CLUSTER"
START_API_SERVER = "ray._private.node:Node.start_api_server"
IS_TOKEN_AUTH_ENABLED = "ray._private.authentication.authentication_utils:is_token_auth_enabled"
# Conveniences.
PRINT_NOTICE = "ray._private.worker:print_to_stdstream"
START_AUTOSCALER = "ray._private.node:Node.start_monitor"
START_LOG_MONITOR = "ray._private.node:Node.start_log_monitor"
START_RAYLET = "ray._private.node:Node.start_raylet"
GET_CLUSTER_CONFIG = "ray._private.state:state.get_cluster_config"
STORE_GET = "ray.experimental.internal_kv:_internal_kv_get"
STORE_PUT = "ray.experimental.internal_kv:_internal_kv_put"


class NodeGroup(NamedTuple):
    """A type of node that the autoscaler may add."""

    resources: dict[str, float]
    max_count: int  # negative if there is no limit


def session_folder() -> str:
    """The running Ray's folder on this node. The calls are public, but the layout that joins them is not."""
    context = ray.get_runtime_context()
    return os.path.join(context.get_temp_dir(), context.get_session_name())


def logs_folder() -> str:
    """Where the running Ray keeps this node's logs."""
    return os.path.join(session_folder(), "logs")


@contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray that starts inside the block listens on loopback alone, and contacts no other host."""
    _require(LISTEN_BEYOND_LOOPBACK, "keep Ray's ports on loopback")
    _require(START_API_SERVER, "keep Ray from contacting the cloud metadata addresses")
    with (
        # Despite its name, this variable keeps Ray's ports on loopback on every platform.
        mock.patch.dict(os.environ, {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}),
        # Ray reads that variable when it is imported, which has happened already in this process.
        _patch(LISTEN_BEYOND_LOOPBACK, False),
        # Without a dashboard, the API server only gathers usage statistics. Even when they are off it asks the cloud
        # metadata addresses where it is, and Ray has no option to leave it out.
        _patch(START_API_SERVER, _skip),
    ):
        yield


@contextmanager
def quick_start() -> Iterator[None]:
    """A Ray that starts inside the block leaves out what one node without a dashboard does not need.

    That is the autoscaler, and the process that sends workers' logs to drivers. Each takes 0.4 s of a core to start.
    """
    start_raylet = _find(START_RAYLET)

    def start_raylet_and_wait(node: Any, *arguments: Any, **options: Any) -> None:
        """Ray itself would look for the new node only once a second."""
        start_raylet(node, *arguments, **options)
        deadline = time.monotonic() + 5  # after that, Ray's own wait says what is wrong
        with suppress(AttributeError, TypeError):
            while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
                time.sleep(0.02)

    replacements = {START_AUTOSCALER: _skip, START_LOG_MONITOR: _skip, START_RAYLET: start_raylet_and_wait}
    with ExitStack() as patches:
        for name in filter(_find, replacements):
            patches.enter_context(_patch(name, replacements[name]))
        yield


def is_token_auth_enabled() -> bool:
    """Whether Ray's ports refuse a caller without Ray's token."""
    return _require(IS_TOKEN_AUTH_ENABLED, "check that Ray's ports need a token")()


def notices_to_debug_log() -> AbstractContextManager[object]:
    """Ray prints notices, as of a lost actor, on standard output among the results, whatever `log_to_driver` says."""

    def log_notice(notice: dict[str, Any], **_: object) -> None:
        log.debug("Ray: %s", "\n".join(notice["lines"]))

    return nullcontext() if _find(PRINT_NOTICE) is None else _patch(PRINT_NOTICE, log_notice)


def metrics_port_option(port: int | None) -> dict[str, Any]:
    """The option of `ray.init` that exports metrics on `port`. Ray raises an error for one that it does not know."""
    return {} if port is None else {"_metrics_export_port": port}


def autoscaler_node_groups() -> list[NodeGroup]:
    """Empty if the cluster, or this Ray, does not say which nodes can be added."""
    get_config = _find(GET_CLUSTER_CONFIG)
    config = get_config() if get_config else None
    return [NodeGroup(dict(group.resources), group.max_count) for group in getattr(config, "node_group_configs", ())]


def store_get(key: str) -> bytes | None:
    """Read from the cluster's key-value store, which outlives any actor. None if the key or the store is absent."""
    get = _find(STORE_GET)
    return get(key) if get else None


def store_put(key: str, value: bytes) -> bool:
    """Write to the cluster's key-value store, and return whether this Ray has one."""
    put = _find(STORE_PUT)
    if put is None:
        return False
    put(key, value)
    return True


def through_object_store(handle: Any) -> Any:
    """A Serve deployment handle whose calls use Ray's object store. Serve's gRPC calls take only 4 MB."""
    if "_by_reference" not in inspect.signature(handle.options).parameters:
        return handle
    return handle.options(_by_reference=True)


class WithoutPlacementGroupCleaner:
    """A mixin for Ray Train's trainers, which leaves out the actor that tidies up after a dead controller.

    That actor needs the dashboard. An embedded Ray has none, so each fit would end with a wait of twelve seconds.
    If Ray drops the hook, nothing calls this method and the trainer is the plain one.
    """

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [callback for callback in callbacks if type(callback).__name__ != "PlacementGroupCleanerCallback"]


def _skip(*_: object, **__: object) -> None:
    pass


def _find(name: str) -> Any:
    """The object called `module:attribute`, or None if this Ray lacks it."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


def _require(name: str, purpose: str) -> Any:
    target = _find(name)
    if target is None:
        raise UserError(
            f"Ray {ray.__version__} has no {name}, which mgce-ray needs to {purpose}. "
            "Install the version of Ray that mgce-ray requires."
        )
    return target


def _patch(name: str, replacement: object) -> AbstractContextManager[object]:
    return mock.patch(name.replace(":", "."), replacement)
