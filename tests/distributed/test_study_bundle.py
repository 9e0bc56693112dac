import os
from dataclasses import replace
from pathlib import Path

import pytest

from mgce_ray import UserError
from mgce_ray.distributed import study_bundle as bundles


@pytest.mark.usefixtures("ray_running")
def test_a_worker_never_plays_a_stale_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "is_embedded", lambda: False)
    monkeypatch.setattr(bundles, "enter_root", os.listdir)
    (tmp_path / "study").mkdir()
    files = [tmp_path / "study/../shared.py", tmp_path / "weights.pt"]
    for file in files:
        file.write_text("new")
    bundle = bundles.Bundle.of(str(tmp_path / "study"), files)
    assert bundle.enter() == str(tmp_path / "study")
    files[0].write_text("stale")
    assert Path(bundle.enter(), "../shared.py").read_text() == "new"
    with pytest.raises(UserError, match="another version of mgce-ray"):
        replace(bundle, code="other").enter()
    files[1].write_text("stale")
    with pytest.raises(UserError, match="has another .*weights.pt"):
        bundle.enter()
