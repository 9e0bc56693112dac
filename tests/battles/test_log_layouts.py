"""Logs as games publish them."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mgce_ray import UserError
from mgce_ray.battles.army_text import army_counts, army_texts, parse_matches
from mgce_ray.battles.battle_arrays import ANY_SEAT, SEAT_A, Vocabulary
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.logs import read_log, read_matches, read_queries

ROLES = ["Top", "Jungle", "Middle"]
ROWS = 120


def read(columns, **log_format):
    return read_log(pd.DataFrame(columns), LogFormat(**log_format))


def armies(battles):
    return [army_texts(battles.units[:, n], battles.counts[:, n], battles.vocabulary) for n in (0, 1)]


def slots(name, cells):
    return {name.format(n + 1, role=ROLES[n % 3]): column for n, column in enumerate(cells.T)}


def layouts(picks, won):
    """The same drafts, [battle, side, slot], in every layout."""
    a, b, heroes = picks[:, 0], picks[:, 1], np.unique(picks)

    def joined(write):
        return {f"army_{s}": [write(row.tolist()) for row in side] for s, side in zip("ab", (a, b), strict=True)}

    def held(side, hero):
        return (side == hero).any(axis=1).astype(int)

    winner = {"winner": np.where(won, "a", "b")}
    yield joined(lambda row: " ".join(f"{n}=1" for n in row)) | winner, {}
    for write in (str, *(lambda row, by=by: by.join(map(str, row)) for by in (", ", ",", "|", " "))):
        yield joined(write) | winner, {}
    yield joined(np.array) | winner, {}
    yield (
        slots("t1_champ{}id", a) | slots("t2_champ{}id", b * 1.0) | {"winner": 2 - won, "t1_towerKills": 3},
        {"army_a": "t1_champ*id", "army_b": "t2_champ*id"},
    )
    yield (
        slots("blue{role}Champ", a) | slots("red{role}Champ", b) | {"rResult": 1 - won},
        {"army_a": "blue*Champ", "army_b": "red*Champ", "winner": "rResult"},
    )
    yield slots("x{}", a) | slots("y{}", b) | {"won": won == 1}, {"army_a": "x1,x2,x3", "army_b": "y1, y2, y3"}
    yield (
        {"won": 2 * won - 1, "mode": 2} | {str(n): held(a, n) - held(b, n) for n in heroes},
        {"signed": f"{heroes[0]}:"},
    )
    yield {f"{s}_{n}": held(side, n) for s, side in zip("ab", (a, b), strict=True) for n in heroes} | winner, {}


@settings(max_examples=3, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_every_layout_of_the_same_battles_reads_the_same(seed):
    rng = np.random.default_rng(seed)
    heroes = rng.choice(np.arange(3, 500), 14, replace=False)
    picks = np.array([rng.permutation(heroes)[:6] for _ in range(ROWS)]).reshape(ROWS, 2, 3)
    won = rng.integers(0, 2, ROWS)
    expected = [[" ".join(sorted(f"{n}=1" for n in row)) for row in picks[:, side]] for side in (0, 1)]
    for columns, log_format in layouts(picks, won):
        log = read(columns, **log_format)
        assert armies(log.battles) == expected
        assert (log.battles.outcome == won).all() and (log.battles.seat == SEAT_A).all()
        stored = LogFormat(**json.loads(json.dumps(asdict(log.layout))))
        assert stored == log.layout == read_log(pd.DataFrame(columns), stored).layout
        one_row = pd.DataFrame(columns).head(1).drop(columns=stored.winner)
        plain = pd.DataFrame({"army_a": expected[0][:1], "army_b": expected[1][:1]})
        for table in (one_row, plain):
            _, queries = read_queries(table, log.battles.vocabulary, remembered=stored)
            assert armies(queries) == [side[:1] for side in expected]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.dictionaries(st.text("ab1. _=,;|'\"\\[]{\n\x1f\xa0\u2003é") | st.text(), st.integers(1, 10**6), max_size=5))
def test_written_armies_parse_back_whatever_the_names(army):
    vocabulary = Vocabulary(sorted(army), [""])
    [text], _ = armies(parse_matches([(army, {}, None)], vocabulary))
    assert army_counts(text, "a") == army == army_counts(text, "a", vocabulary)


@pytest.mark.parametrize(
    ("text", "army"),
    [
        ("Siege Tank=3 Marine=20", {"Siege Tank": 3, "Marine": 20}),
        ("Siege_Tank Mr. Mime Marine=2", {"Siege Tank": 1, "Mr. Mime": 1, "Marine": 2}),
        ("Marine, Marine; 157.0", {"Marine": 2, "157": 1}),
        ("['Marine', \"Kha'Zix\"]", {"Marine": 1, "Kha'Zix": 1}),
        ("Carlsen, Magnus", {"Carlsen, Magnus": 1}),
    ],
)
def test_a_vocabulary_settles_where_names_end(text, army):
    names = ["157", "Carlsen, Magnus", "Kha'Zix", "Marine", "Mr. Mime", "Siege", "Siege Tank", "Tank"]
    assert army_counts(text, "a", Vocabulary(names, [""])) == army


def test_a_mappings_key_is_one_unit():
    with pytest.raises(UserError, match="unknown unit 'x y'"):
        parse_matches([({"x y": 1}, {}, None)], Vocabulary(["x", "y"], [""]))


@pytest.mark.parametrize(
    ("header", "numbers", "holds"),
    [
        ("a_u{}", lambda rng: rng.integers(0, 20, (ROWS, 3)), "counts"),
        ("a_card{}", lambda rng: rng.choice([0, 0, 1, 2], (ROWS, 3)), "counts"),
        ("a_{}_pounder", lambda rng: rng.integers(0, 20, (ROWS, 3)), "counts"),
        ("a_slot{}", lambda rng: rng.integers(1, 20, (ROWS, 3)), "names"),
        ("a_{}", lambda rng: rng.integers(1, 20, (ROWS, 3)), None),
        ("a_{role}", lambda rng: rng.integers(1, 9, (ROWS, 3)) + np.array([0, 10, 20]), None),
    ],
)
def test_ids_are_told_from_counts(header, numbers, holds):
    rng = np.random.default_rng(0)
    columns = slots(header, numbers(rng)) | slots("b" + header[1:], numbers(rng)) | {"winner": "a"}
    if holds is None:
        with pytest.raises(UserError, match="may be ids of units, or counts.*columns_hold"):
            read(columns)
    assert read(columns, columns_hold=None if holds else "names").layout.columns_hold == (holds or "names")


def test_empty_slots_hold_no_unit():
    columns = {"a_1": ["Lee Sin", "Ahri"], "a_2": ["", "None"], "b_1": ["-1", "Zed"], "b_2": ["Zed", "Zed"], "won": 1}
    assert armies(read(columns).battles) == [["Lee Sin=1", "Ahri=1"], ["Zed=1", "Zed=2"]]


@pytest.mark.parametrize(
    ("sides", "header", "labels"),
    [
        (("White", "Black"), "Result", ["1-0", "0-1", "1/2-1/2"]),
        (("white_id", "black_id"), "winner", ["white", "black", "draw"]),
        (("HomeTeam", "AwayTeam"), "FTR", ["H", "A", "D"]),
        (("home", "away"), "result", ["1", "2", "X"]),
        (("a", "b"), "outcome", ["Win", "Loss", "Tie"]),
        (("a", "b"), "won", [1, 0, 0.5]),
        (("a", "b"), "won", [1, -1, 0]),
        (("a", "b"), "Winner", ["Carlsen, Magnus", "Team Liquid", "TSM"]),
    ],
)
def test_usual_results(sides, header, labels):
    log = read({sides[0]: ["Carlsen, Magnus", "TSM", "TSM"], sides[1]: ["TSM", "Team Liquid", "TSM"], header: labels})
    assert log.battles.outcome.tolist() == [1, 0, 0.5]
    assert log.battles.vocabulary.units == ["Carlsen, Magnus", "TSM", "Team Liquid"]


def test_results_by_score_and_by_a_numbered_side():
    columns = {"p1": "x", "p2": "y", "g1": [2, 0, 1], "g2": [1, 3, 1], "result": ["1-0", "0-1", "½-½"]}
    for winner in ("g1,g2", None):
        assert read(columns, army_a="p1", army_b="p2", winner=winner).battles.outcome.tolist() == [1, 0, 0.5]


def test_unclear_results_are_asked_for():
    columns = {"a": "x", "b": "y", "winner": [0, 1]}
    with pytest.raises(UserError, match="row 1, column 'winner'.*a_wins"):
        read(columns)
    assert read(columns, a_wins=0).battles.outcome.tolist() == [1, 0]
    with pytest.raises(UserError, match="row 3, column 'winner': 'z' is not a winner"):
        read({"a": "x", "b": "y", "winner": ["x", "y", "z"]})


def test_each_file_has_its_own_seats_and_margins():
    seated = pd.DataFrame({"a": "x", "b": "y", "winner": ["a", "b"], "margin": [2, -3]})
    ladder = pd.DataFrame({"Winner": ["x"], "Loser": ["y"], "margin": [None]})
    winner_last = pd.DataFrame({"a": ["x"], "b": "y", "winner": "b", "margin": 4})
    log = read_log([seated, ladder, winner_last])
    assert log.battles.seat.tolist() == [SEAT_A, SEAT_A, ANY_SEAT, ANY_SEAT]
    np.testing.assert_array_equal(log.margins["margin"], [2, -3, np.nan, -4])


def test_survivors_are_never_units():
    columns = {
        "x_a": [3, 4],
        "x_b": [2, 5],
        "survivors_a": ["x=2 y=1", ""],
        "survivors_b": [0, 1],
        "winner": ["a", "b"],
    }
    log = read(columns | {"note": "", "lead": [3, -1]}, margin="lead")
    assert log.battles.vocabulary.units == ["x"] and "Ignored columns: note." in log.account
    np.testing.assert_array_equal(log.margins, [[3, 0, 3], [np.nan, 1, -1]])


def test_context_in_logs_tables_and_mappings():
    columns = {"a": "x", "b": "y", "winner": ["a", "b", "a"], "Skill": [1, None, 3], "region": ["NA", "EU", ""]}
    columns |= {"day": ["13/01/1970", "02/01/1970", ""], "patch": ["7.1", "7.10", "7.1"]}
    log = read(columns, context="Skill, region,day,patch")
    vocabulary, nan = log.battles.vocabulary, np.nan
    assert vocabulary.context == {"Skill": "number", "region": ["EU", "NA"], "day": "date", "patch": ["7.1", "7.10"]}
    np.testing.assert_array_equal(log.battles.context, [[1, 1, 12, 0], [nan, 0, 1, 1], [3, nan, nan, 0]])
    table = pd.DataFrame({"army_a": ["x"], "army_b": "y", "region": "KR", "day": "1970-01-03 12:00"})
    _, matches, contexts = read_matches(table, vocabulary, remembered=log.layout)
    served = parse_matches(matches, vocabulary, contexts=json.loads(json.dumps(contexts)))
    for queries in (read_queries(table, vocabulary, remembered=log.layout)[1], served):
        np.testing.assert_array_equal(queries.context, [[nan, 2, 2.5, nan]])
    for context, message in [({"skil": 1}, "Did you mean 'Skill'"), ({"skill": "high"}, "not a number")]:
        with pytest.raises(UserError, match=message):
            parse_matches(matches, vocabulary, contexts=[context])
    with pytest.raises(UserError, match="row 1, column 'day'.*day or the month first"):
        read(columns | {"day": "01/02/2024"}, context=["day"])


@pytest.mark.parametrize(
    "day", ["1970-01-14", "1970.1.14", "14/01/1970", "1/14/1970", "14 Jan 1970", "January 14, 1970"]
)
def test_spellings_of_a_date(day):
    assert read({"a": ["x"], "b": "y", "winner": "a", "day": day}, context="day").battles.context.item() == 13


def test_stray_text_and_columns(caplog):
    log = read({"a": ["Team Liquid", "Team\xa0Liquid"], "b": "y", "winner": "a", "margin": "3 wickets"})
    assert log.battles.vocabulary.units == ["Team Liquid", "y"] and "Ignored columns: margin." in log.account
    read({"won": [1, -1], "x": [1, -1], "y": [-1, 1], "mode": 2}, signed="x:")
    assert "side A always has mode" in caplog.text


def test_an_unknown_unit_in_a_slot_names_its_row():
    log = read({"a_1": ["x"], "a_2": "y", "b_1": "y", "b_2": "z", "winner": "a"})
    table = pd.DataFrame({"a_1": ["x", "xx"], "a_2": "y", "b_1": "y", "b_2": "z"})
    with pytest.raises(UserError, match="row 2, column 'a_1 ... a_2'.*unknown unit 'xx'"):
        read_queries(table, log.battles.vocabulary, remembered=log.layout)


@pytest.mark.parametrize(
    ("file", "log_format", "types", "size", "seat"),
    [
        ("battles/dota2.csv", {"signed": "antimage:", "winner": "won"}, 111, 5, SEAT_A),
        ("battles/pokemon_combats.csv", {"army_a": "First_pokemon", "army_b": "Second_pokemon"}, 719, 1, SEAT_A),
        ("battles/bot_ladder.csv", {}, 5, 1, ANY_SEAT),
        ("cases/slot_ids.csv", {"army_a": "t1_champ*id", "army_b": "t2_champ*id"}, 30, 5, SEAT_A),
    ],
)
def test_published_logs(public_data, file, log_format, types, size, seat):
    battles = read_log(public_data / file, LogFormat(**log_format)).battles
    assert len(battles.vocabulary.units) == types
    assert (battles.counts.sum(axis=2) == size).all() and (battles.seat == seat).all()
