import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import mgce_ray
from mgce_ray.datasets import make_battles, make_scores

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ.pop("RAY_ADDRESS", None)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # each test process has one core
os.environ.setdefault("RAY_worker_niceness", "0")  # or the other test process would starve this one's actors


@pytest.fixture(scope="session")
def ray_running():
    """One embedded Ray for all tests of this process, which the public functions use as a caller's own."""
    from mgce_ray.distributed.runtime import ray_session

    with ray_session(workers=2):
        yield


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("MGCE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; set MGCE_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def capability_model():
    scores, tags, _ = make_scores(strategies=8, scenarios=16)
    return mgce_ray.fit(scores, tags=tags)


@pytest.fixture(scope="session")
def battle_model():
    return mgce_ray.battle.fit(make_battles())
