"""Ray still has each private name that we use; and without one, we fall back or stop."""

import inspect
import pkgutil
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig
from ray.serve.handle import DeploymentHandle
from ray.train.torch import TorchTrainer

import mgce_ray
from mgce_ray import UserError
from mgce_ray.distributed import ray_internals, runtime, train
from mgce_ray.serving import hosting

NAMES = [value for name, value in vars(ray_internals).items() if name.isupper()]
RAY = Path(ray.__file__).parent


def remove(monkeypatch, name):
    monkeypatch.setattr(ray_internals, name, "ray._private.worker:a_name_that_is_gone")


@pytest.mark.parametrize("name", NAMES)
def test_the_name_exists(name):
    assert pkgutil.resolve_name(name) is not None


def test_the_hidden_options_exist():
    [metrics_option] = ray_internals.metrics_port_option(1)
    assert f'"{metrics_option}"' in inspect.getsource(ray.init)
    assert "_by_reference" in inspect.signature(DeploymentHandle.options).parameters


def test_ray_still_reads_what_we_patch_and_the_variables_that_we_set():
    assert "ray_constants.ENABLE_RAY_CLUSTER" in (RAY / "_private/services.py").read_text()
    assert "self.start_api_server(" in (RAY / "_private/node.py").read_text()
    folders = ("_private", "_common", "serve/_private", "train/v2/_internal")
    source = "".join(file.read_text() for folder in folders for file in (RAY / folder).rglob("*constants*.py"))
    variables = [*runtime.EMBEDDED_ENVIRONMENT, *hosting.THROUGHPUT_SETTINGS, *hosting.haproxy_settings("folder")]
    assert [name for name in [*variables, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] if name not in source] == []


@pytest.mark.usefixtures("ray_running")
def test_the_embedded_trainer_lacks_only_the_placement_group_cleaner():
    def callbacks(trainer_class):
        return {type(callback).__name__ for callback in trainer_class(lambda: None)._create_default_callbacks()}

    assert callbacks(TorchTrainer) - callbacks(train._EmbeddedTrainer) == {"PlacementGroupCleanerCallback"}


@pytest.mark.usefixtures("ray_running")
def test_an_embedded_ray_has_no_monitors_and_its_node_can_be_looked_for():
    node = ray._private.worker.global_worker.node
    assert "raylet" in node.all_processes and not {"monitor", "log_monitor"} & node.all_processes.keys()
    assert len(node.get_gcs_client().get_all_node_info()) == 1


@pytest.mark.usefixtures("ray_running")
def test_the_folders_and_the_store_are_rays_own():
    node = ray._private.worker.global_worker.node
    assert ray_internals.session_folder() == node.get_session_dir_path()
    assert ray_internals.logs_folder() == node.get_logs_dir_path()
    assert ray_internals.store_put("mgce-ray/test", b"value") and ray_internals.store_get("mgce-ray/test") == b"value"
    assert ray_internals.store_get("mgce-ray/absent") is None
    assert ray_internals.autoscaler_node_groups() == []


def test_node_groups_are_read_from_the_autoscalers_config(monkeypatch):
    config = ClusterConfig(node_group_configs=[NodeGroupConfig(resources={"CPU": 4}, max_count=-1)])
    monkeypatch.setattr(ray._private.state.state, "get_cluster_config", lambda: config)
    assert ray_internals.autoscaler_node_groups() == [({"CPU": 4}, -1)]


def test_conveniences_fall_back(monkeypatch):
    for name in ("PRINT_NOTICE", "GET_CLUSTER_CONFIG", "STORE_GET", "STORE_PUT"):
        remove(monkeypatch, name)
    with ray_internals.notices_to_debug_log():
        assert ray_internals.autoscaler_node_groups() == []
    assert not ray_internals.store_put("key", b"value") and ray_internals.store_get("key") is None
    plain_handle = SimpleNamespace(options=lambda stream=False: None)
    assert ray_internals.through_object_store(plain_handle) is plain_handle


@pytest.mark.parametrize("name", ["LISTEN_BEYOND_LOOPBACK", "START_API_SERVER"])
def test_ray_is_not_started_without_a_guard(monkeypatch, name):
    remove(monkeypatch, name)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    # The Ray that other tests share must outlive this one.
    monkeypatch.setattr(runtime, "_stop", lambda _: None)
    monkeypatch.setattr(runtime, "_embedded_ray_running", SimpleNamespace(clear=lambda: None))
    with pytest.raises(UserError, match="Install the version of Ray"), mgce_ray.ray_session("local"):
        pass


def test_nothing_is_served_if_the_token_cannot_be_checked(monkeypatch):
    remove(monkeypatch, "IS_TOKEN_AUTH_ENABLED")
    with pytest.raises(UserError, match="Install the version of Ray"):
        hosting.require_ray_token()


def test_no_other_module_uses_a_private_module_of_ray():
    package = Path(mgce_ray.__file__).parent
    private = re.compile(r"\bray(\.\w+)*\.(_[a-z]|experimental)")
    users = [file.name for file in package.rglob("*.py") if private.search(file.read_text())]
    assert users == ["ray_internals.py"]
