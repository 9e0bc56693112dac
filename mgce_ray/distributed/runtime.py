"""Getting a Ray: the caller's, a cluster's, or one embedded for the length of a command."""

import logging
import os
import re
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import ray

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.distributed import ray_internals

EMBEDDED_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray Train otherwise notices that a fit has ended only every two seconds.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    # One process fewer to start: nobody drains this node.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
KILL_WAIT_SECONDS = 3  # for killed processes to disappear, which takes milliseconds unless the machine is overloaded
_embedded_ray_running = threading.Event()


@contextmanager
def ray_session(
    address: str | None = None, workers: int | None = None, metrics_port: int | None = None
) -> Iterator[None]:
    """Have a Ray while the `with` block lasts, so that the calls inside share it and do not each start their own.

    A Ray that this process already has is used, and left running. Otherwise the block joins the cluster at `address`
    or, without one, starts an embedded Ray that listens only on loopback and stops when the block ends.

    Args:
        address: of the cluster to join, as `HOST:PORT` or `auto`; or `local` for an embedded Ray. By default it is
            the variable RAY_ADDRESS.
        workers: an embedded Ray offers at least this many CPUs, even if the machine has fewer.
        metrics_port: where an embedded Ray exports its Prometheus metrics.

    Returns:
        A context manager, which yields nothing.

    Raises:
        UserError: the cluster cannot be joined, or `address` is a URL, which is for `submit`.

    Example:
        >>> import mgce_ray
        >>> import ray
        >>> with mgce_ray.ray_session():
        ...     ray.get(ray.put("shared"))
        'shared'
    """
    address = address or os.environ.get("RAY_ADDRESS")
    if ray.is_initialized():
        yield
    elif address and address.startswith(("http:", "https:", "ray:")):
        raise UserError(f"{address}: to use a cluster from outside it, run `mgce submit` with its dashboard's URL.")
    else:
        session = _joined(address) if address and address != "local" else _embedded(workers, metrics_port)
        with ray_internals.notices_to_debug_log(), session:
            yield


def is_embedded() -> bool:
    """Whether `ray_session` started the running Ray in this process."""
    return _embedded_ray_running.is_set()


def cluster_size(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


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
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous_handler = signal.getsignal(signal.SIGTERM)
    previous_children = set(psutil.Process().children())
    daemons: set[psutil.Process] = set()
    _ensure_token()
    try:
        with (
            mock.patch.dict(os.environ, EMBEDDED_ENVIRONMENT),
            ray_internals.loopback_only(),
            ray_internals.quick_start(),
        ):
            try:
                ray.init(
                    "local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    **ray_internals.metrics_port_option(metrics_port),
                )
            finally:
                daemons = set(psutil.Process().children()) - previous_children
        _embedded_ray_running.set()
        if on_main_thread:  # Ray's own handler would print a native stack trace
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
        yield
    finally:
        _embedded_ray_running.clear()
        _stop(daemons)
        if on_main_thread and previous_handler is not None:
            signal.signal(signal.SIGTERM, previous_handler)


def _ensure_token() -> None:
    """Ray would make the same file, and announce it on standard error."""
    file = Path.home() / ".ray" / "auth_token"
    if file.exists() or {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        return
    with suppress(OSError):  # another process was first, or Ray will say what is wrong
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:  # which only its owner can read
            draft.write(secrets.token_hex(32))
            draft.flush()
            os.link(draft.name, file)


def _stop(daemons: set[psutil.Process]) -> None:
    """`ray.shutdown` returns before the workers are gone, and misses a Ray interrupted as it starts."""
    processes = set(daemons)
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            processes.update(daemon.children(recursive=True))
    try:
        ray.shutdown()
    finally:
        processes.update(_orphaned_workers())
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=KILL_WAIT_SECONDS)


def _orphaned_workers() -> Iterator[psutil.Process]:
    """Workers that started during the shutdown have lost their parent, but still name this Ray's session folder."""
    session_folder = re.compile(rf"/session_[\d_-]+_{os.getpid()}\b")
    for process in psutil.process_iter(["cmdline"]):
        if session_folder.search(" ".join(process.info["cmdline"] or ())):
            yield process
