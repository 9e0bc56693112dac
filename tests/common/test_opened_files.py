import os

import numpy as np

from mgce_ray.common.opened_files import Recorder, reading_for, version_of


def test_what_play_only_reads_counts_and_what_it_writes_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "levels").mkdir()
    for name in ("boss.dat", "counter.txt", "levels/1.json", "noise.tmp"):
        (tmp_path / name).write_text("1")
    recorder = Recorder(str(tmp_path), untracked=["*.tmp"])
    with reading_for("game"):
        np.memmap("boss.dat")
        with open("counter.txt", "r+") as counter, open("levels/play.log", "a"), open("noise.tmp"):
            counter.write("2")
        os.listdir("levels")
    reads = dict(recorder.reads(["game"]))
    assert reads.keys() == {"boss.dat", "levels/*.json"}
    (tmp_path / "levels/other.log").touch()
    assert version_of(tmp_path / "levels/*.json") == reads["levels/*.json"]
    (tmp_path / "levels/2.json").touch()
    assert version_of(tmp_path / "levels/*.json") != reads["levels/*.json"]
