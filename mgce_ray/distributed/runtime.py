"""Getting a Ray: the caller's, a cluster's, or one embedded for the length of a command."""

import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import psutil
import ray

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log

_EMBEDDED_ENVIRONMENT = {
    # Despite its name, this keeps Ray's ports on loopback on every platform.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray Train otherwise notices that a fit has ended only every two seconds.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    # One process fewer to start: nobody drains this node.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
_embedding = threading.Event()


@contextmanager
def ray_session(
    address: str | None = None, workers: int | None = None, metrics_port: int | None = None
) -> Iterator[None]:
    """An embedded Ray offers at least `workers` CPUs."""
    address = address or os.environ.get("RAY_ADDRESS")
    if ray.is_initialized():
        yield
    elif address and address.startswith(("http:", "https:", "ray:")):
        raise UserError(f"{address}: to use a cluster from outside it, run `mgce submit` with its dashboard's URL.")
    else:
        own = _joined(address) if address and address != "local" else _embedded(workers, metrics_port)
        # Ray prints notices, as of a lost actor, on standard output among the results, whatever `log_to_driver` says.
        with mock.patch("ray._private.worker.print_to_stdstream", _log_notice), own:
            yield


def is_embedded() -> bool:
    return _embedding.is_set()


def cluster_size(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def _log_notice(notice: dict[str, Any], **_: object) -> None:
    log.debug("Ray: %s", "\n".join(notice["lines"]))


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(
            f"cannot join Ray at {address}: {error} Check {argument('address')} and RAY_ADDRESS."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded(workers: int | None, metrics_port: int | None) -> Iterator[None]:
    cpus = workers if workers and workers > (os.cpu_count() or 1) else None
    me, earlier = psutil.Process(), set(psutil.Process().children())
    on_terminate = signal.getsignal(signal.SIGTERM)
    started: set[psutil.Process] = set()
    try:
        with (
            mock.patch.dict(os.environ, _EMBEDDED_ENVIRONMENT),
            # Ray reads that variable when it is imported, which a caller may have done already.
            mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
            # Without a dashboard, that server only gathers usage statistics. Even when they are off it asks the
            # cloud metadata addresses where it is, and Ray has no option to leave it out.
            mock.patch("ray._private.node.Node.start_api_server"),
        ):
            try:
                ray.init(
                    "local",
                    _metrics_export_port=metrics_port,
                    num_cpus=cpus,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
            finally:
                started = set(me.children()) - earlier
        _embedding.set()
        if threading.current_thread() is threading.main_thread():  # without Ray's native stack trace
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
        yield
    finally:
        _embedding.clear()
        _stop(started)
        if threading.current_thread() is threading.main_thread() and on_terminate is not None:
            signal.signal(signal.SIGTERM, on_terminate)


def _stop(daemons: set[psutil.Process]) -> None:
    """`ray.shutdown` returns before the workers are gone, and misses a Ray interrupted as it starts."""
    family = set(daemons)
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            family.update(daemon.children(recursive=True))
    try:
        ray.shutdown()
    finally:
        # Workers that were born during the shutdown have lost their parent, but still name this Ray's log folder.
        session = re.compile(rf"/session_[\d_-]+_{os.getpid()}\b")
        family.update(p for p in psutil.process_iter(["cmdline"]) if session.search(" ".join(p.info["cmdline"] or ())))
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, timeout=3)
