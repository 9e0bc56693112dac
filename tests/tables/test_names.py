"""A name is the same in every file format and in a study."""

import pandas as pd
import pytest

import mgce_ray
from mgce_ray import UserError
from mgce_ray.common.storage import locate
from mgce_ray.core.study_file import load_study
from mgce_ray.tables.table_files import write_table

COMPOSED, COMBINING = "caf\u00e9", "cafe\u0301"


def named(*names):
    return pd.DataFrame({"strategy": names, "scenario": "x", "score": 1})


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
def test_a_combining_accent_is_no_second_name(tmp_path, suffix):
    write_table(named(COMPOSED, COMBINING), file := locate(tmp_path / f"in.{suffix}"))
    assert set(mgce_ray.convert(file.path)["strategy"]) == {COMPOSED}
    write_table(pd.DataFrame({"game": [COMBINING], COMBINING: 1, "b": 2}), file)
    assert mgce_ray.convert(file.path, columns=COMBINING).iloc[0].tolist()[:2] == [COMPOSED] * 2


def test_a_carriage_return_in_a_table_is_refused(tmp_path):
    (tmp_path / "in.csv").write_bytes(b'strategy,scenario,score\r\n"a\rb",x,1\r\n')
    named("a\rb").to_excel(tmp_path / "in.xlsx", index=False, engine="xlsxwriter")
    wide = pd.DataFrame({"game": ["x"], "a\rb": 1, "c": 2})
    for source in (tmp_path / "in.csv", tmp_path / "in.xlsx", named("a\rb"), named("a").assign(run="1\r2"), wide):
        with pytest.raises(UserError, match="carriage return"):
            mgce_ray.convert(source)


def study(name, **changes):
    return {
        "scenarios": {name: {"game": "pursuit", "capabilities": [name]}},
        "strategies": {name: "naive"},
        "shifts": {name: {"horizon": 5, "only": [name]}},
    } | changes


def test_a_study_has_the_names_that_its_tables_will_have():
    assert load_study(study(COMBINING)) == load_study(study(COMPOSED))
    with pytest.raises(UserError, match="appears twice"):
        load_study(study("a", strategies={COMPOSED: "naive", COMBINING: "naive"}))
    for broken in (study("a\rb"), study("a", strategies={"a": {"runs": {"1\r2": "naive"}}})):
        with pytest.raises(UserError, match="carriage return"):
            load_study(broken)


def test_a_no_break_space_is_a_space():
    assert set(mgce_ray.convert(named("a b", "a\N{NO-BREAK SPACE}b"))["strategy"]) == {"a b"}
