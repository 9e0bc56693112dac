"""The routes as a Ray Serve application."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from ray import serve
from ray.serve.schema import LoggingConfig

from mgce_ray.core.errors import UserError
from mgce_ray.models.model import Model
from mgce_ray.serving.routes import build_app

HOST = "127.0.0.1"
APPLICATION = "mgce"


def free_port(port: int) -> int:
    """Ray Serve would retry a taken port for minutes, so find out first."""
    try:
        with socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise UserError(f"--port {port}: cannot listen there ({error}). Choose another port.") from error


@contextmanager
def deployed(models: dict[str, Model], port: int) -> Iterator[str]:
    # A running Serve keeps its own host and port, which could expose the models, and is not ours to shut down.
    if serve.status().proxies:
        raise UserError("this Ray already runs Ray Serve. Stop that first, or serve without --address.")
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    quiet = LoggingConfig(log_level="ERROR", enable_access_log=False)
    try:
        serve.start(proxy_location="HeadOnly", http_options={"host": HOST, "port": port}, logging_config=quiet)
        ingress = serve.ingress(lambda: build_app(models))()
        deployment = serve.deployment(ingress, name="models", logging_config=quiet, ray_actor_options={"num_cpus": 0})
        serve.run(deployment.bind(), name=APPLICATION)
        yield f"http://{HOST}:{port}"
    finally:
        serve.shutdown()
