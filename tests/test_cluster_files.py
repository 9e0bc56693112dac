import json
import shutil
import subprocess
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import ray
import yaml
from ray.serve.schema import ServeDeploySchema

CLUSTER = Path(__file__).parents[1] / "cluster"


def read(name):
    return yaml.safe_load((CLUSTER / name).read_text())


@pytest.mark.parametrize(("name", "key"), [("rayjob.yaml", "rayClusterSpec"), ("rayservice.yaml", "rayClusterConfig")])
def test_every_group_is_a_valid_pod(name, key):
    cluster = read(name)["spec"][key]
    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    assert [group["groupName"] for group in cluster["workerGroupSpecs"]] == ["cpu", "gpu"]
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "x"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.33", strict=True)


def test_the_service_and_the_launcher_file_fit_rays_schemas():
    assert ServeDeploySchema.model_validate(
        yaml.safe_load(read("rayservice.yaml")["spec"]["serveConfigV2"])
    ).applications
    jsonschema.validate(
        read("vm.yaml"), json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    )


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="ShellCheck is not installed")
def test_the_slurm_script_passes_shellcheck():
    subprocess.run(["shellcheck", CLUSTER / "slurm.sh"], check=True)
