"""Every private name of Ray that this package uses. `tests/distributed/test_ray_internals.py` checks each one."""

import ray


def session_folder() -> str:
    """The running Ray's own folder on this node."""
    return ray._private.worker.global_worker.node.get_session_dir_path()


def logs_folder() -> str:
    """Where the running Ray keeps this node's logs."""
    return ray._private.worker.global_worker.node.get_logs_dir_path()
