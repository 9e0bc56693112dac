import json

import pandas as pd
import pytest

import mgce_ray
from mgce_ray import UserError
from mgce_ray.common.storage import Location


def test_models_read_back_whole(tmp_path, capability_model, battle_model):
    capability_model.save(tmp_path / "m")
    pd.testing.assert_frame_equal(mgce_ray.profile(tmp_path / "m"), mgce_ray.profile(capability_model))
    battle_model.save(tmp_path / "m")
    assert mgce_ray.load_model(tmp_path / "m").version == battle_model.version
    assert sorted(file.suffix for file in (tmp_path / "m").iterdir()) == [".json", ".safetensors"]


def test_an_interrupted_save_leaves_the_old_model(tmp_path, capability_model, battle_model, monkeypatch):
    capability_model.save(tmp_path)
    write = Location.write

    def die_at_the_manifest(self, content):
        if self.name == "manifest.json":
            raise KeyboardInterrupt
        write(self, content)

    monkeypatch.setattr(Location, "write", die_at_the_manifest)
    with pytest.raises(KeyboardInterrupt):
        battle_model.save(tmp_path)
    assert mgce_ray.load_model(tmp_path).version == capability_model.version


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_of_other_files_is_not_written_to(tmp_path, battle_model, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError):
        battle_model.save(tmp_path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "{}")]


def test_damaged_and_newer_models_are_refused(tmp_path, battle_model):
    battle_model.save(tmp_path)
    [weights] = tmp_path.glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    with pytest.raises(UserError, match="do not match the manifest"):
        mgce_ray.load_model(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        mgce_ray.load_model(tmp_path)
