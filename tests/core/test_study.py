import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgce_ray import UserError
from mgce_ray.core import parameter_sampling as draws
from mgce_ray.core.cells import expand
from mgce_ray.core.study_file import dump_study, load_play_study
from mgce_ray.workflows.campaign_job import load_campaign

STRATEGIES = "\nstrategies: {a: naive}\n"
GOOD = "scenarios: {s: {game: pursuit}}" + STRATEGIES


def load(tmp_path, text):
    (tmp_path / "study.yaml").write_text(text)
    return load_campaign(tmp_path / "study.yaml")


def scenario(fields):
    return f"scenarios: {{s: {{game: pursuit, {fields}}}}}" + STRATEGIES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("- a\n- b", "expected `key: value` entries"),
        ("seed: 0\nscenarios: [", "line 2"),
        (GOOD + "episode: 3", "episode: unknown key. Did you mean 'episodes'"),
        (GOOD + "episodes: 0", "episodes: .* greater than or equal to 1"),
        (GOOD + "strategies: {b: naive}", "line 3: 'strategies' appears twice"),
        (GOOD.replace("naive", "nave"), "strategies.a: .* Did you mean 'naive'"),
        (GOOD.replace("naive", "nowhere:act"), "strategies.a: there is no module 'nowhere'"),
        (GOOD.replace("pursuit", "pursiut"), "scenarios.s: game: .* Did you mean 'pursuit'"),
        (GOOD + "shifts: {x: {params: {obstacles: 2}, only: [t]}}", "shifts.x.only: there is no scenario 't'"),
        (GOOD + "shifts: {base: {params: {obstacles: 2}}}", "Rename the shift"),
        (GOOD + "shifts: {x: {params: {obstacles: -1}}}", "under shifts.x: params.obstacles"),
        (scenario("params: {evader_sped: 1}"), "params.evader_sped: unknown key. Did you mean 'evader_speed'"),
        (scenario("params: {sight: {unifrom: [1, 2]}}"), "Did you mean 'uniform'"),
        (scenario("params: {sight: {uniform: [2, 1]}}"), "scenarios.s.params.sight: uniform needs two numbers"),
        (scenario("perturb: {action_noise: 2}"), "perturb.action_noise"),
        (scenario("horizon: 5, params: {horizon: 9}"), "also given in params"),
        (scenario("params: {obstacles: yes}"), "must be a number"),
        (GOOD + "seed: 2024-13-45", "seed: "),
        (scenario("score: sped"), "Did you mean 'speed'"),
        (scenario("controls: pursuer_0"), "nobody plays pursuer_1, pursuer_2"),
        (scenario("variants: 1000000000"), "over the limit"),
        ("a: &a [*a]\n" + GOOD, "expands to more than"),
    ],
)
def test_bad_studies_name_the_place_and_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message) as refusal:
        load(tmp_path, text)
    assert "study.yaml" in str(refusal.value)


def test_names_stay_as_typed_and_the_resolved_study_reads_back(tmp_path):
    text = "scenarios: {007: {game: pursuit, capabilities: [no], params: {sight: 5e-1}}}\nstrategies: {1e3: naive}"
    study = load(tmp_path, text).study
    assert (list(study.scenarios), list(study.strategies)) == (["007"], ["1e3"])
    assert (study.scenarios["007"].capabilities, study.scenarios["007"].params) == (["no"], {"sight": 0.5})
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "copy.yaml").write_text(dump_study(study))
    assert load_play_study(tmp_path / "elsewhere" / "copy.yaml") == study


def test_a_shift_keeps_each_variants_draws_and_touches_only_its_scenarios(tmp_path):
    text = """
    scenarios:
      s: {game: pursuit, variants: 2, params: {sight: {uniform: [1, 2]}, captors: {grid: [1, 2, 3]}}}
      t: {game: pursuit}
    strategies: {a: naive}
    shifts: {x: {params: {obstacles: 2}, only: [s]}}
    """
    params = {cell.key[1:]: cell.scenario.spec.params for cell in expand(load(tmp_path, text).study)}
    assert [params[f"s/{n}", "base"]["captors"] for n in range(6)] == [1, 2, 3] * 2
    assert len({params[f"s/{n}", "base"]["sight"] for n in range(6)}) == 6
    assert all(params[f"s/{n}", "x"] == params[f"s/{n}", "base"] | {"obstacles": 2} for n in range(6))
    assert ("t", "base") in params and ("t", "x") not in params


@given(st.sampled_from(["uniform", "log_uniform"]), st.floats(1e-3, 1e3), st.floats(0, 1e3), st.integers())
def test_draws_stay_in_range(kind, low, width, key):
    assert low <= draws.draw({kind: [low, low + width]}, key) <= (low + width) * (1 + 1e-12)
