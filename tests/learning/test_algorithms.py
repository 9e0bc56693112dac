import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import TESTS, play_cell
from hypothesis import given
from hypothesis import strategies as st

from mgce_ray import UserError
from mgce_ray.common import torch_internals
from mgce_ray.core.study import Study
from mgce_ray.core.training_spec import ALGORITHMS
from mgce_ray.learning.experience import select_rows
from mgce_ray.learning.gradient_steps import MAX_GRADIENT_NORM, TARGET_TAU
from mgce_ray.learning.training_jobs import training_jobs
from mgce_ray.learning.training_loop import Trainer, train
from mgce_ray.learning.update_rule import Critic
from mgce_ray.policies.learnt.max_plus import max_plus

QUICK = {"steps": 2500, "minibatch": 64, "steps_per_update": 6, "epochs": 4, "learning_rate": 3e-3}
# ppo is ippo, and sac is isac. Each is trained only under its other name.
SYNONYMS = {"ppo": "ippo", "sac": "isac"}
DISTINCT = {name: row for name, row in ALGORITHMS.items() if name not in SYNONYMS}


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """As in a worker. Networks this small only lose time to more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def training_job(scenario, algorithm, actions=None, **training):
    strategy = {"learn": {"algorithm": algorithm} | QUICK | training, "actions": actions}
    [job] = training_jobs(
        Study.model_validate({"root": str(TESTS), "scenarios": {"s": scenario}, "strategies": {"p": strategy}})
    )
    return job


def learnt_score(folder, scenario, algorithm, **training):
    *_, last = train(training_job(scenario, algorithm, **training))
    (folder / "policy.safetensors").write_bytes(last.weights)
    return play_cell(scenario, str(folder / "policy.safetensors"), range(50))[1].mean()


def test_checking_a_study_against_the_table_of_algorithms_needs_no_torch():
    script = """
import sys
from mgce_ray.core.study import Study
Study.model_validate({"scenarios": {"s": {"game": "spread"}}, "strategies": {"p": {"learn": "mappo"}}})
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_synonyms_are_the_same_row():
    assert len(ALGORITHMS) == 16 and all(ALGORITHMS[name] == ALGORITHMS[other] for name, other in SYNONYMS.items())


@pytest.mark.parametrize(
    ("algorithm", "action_type"), [(name, t) for name, row in DISTINCT.items() for t in row.action_types]
)
def test_it_learns_a_tiny_task(tmp_path, algorithm, action_type):
    """Ignoring the cue scores 0 at best, and following it 1."""
    assert (
        learnt_score(tmp_path, {"game": "toys:Cue", "params": {"continuous": action_type == "continuous"}}, algorithm)
        > 0.75
    )


@pytest.mark.parametrize(("algorithm", "payoff"), [("qtran", 8), ("dcg", 8), ("vdn", 0), ("qmix", 0)])
def test_a_non_monotonic_game_separates_the_factorisations(tmp_path, algorithm, payoff):
    assert learnt_score(tmp_path, {"game": "toys:Matrix"}, algorithm, exploration=1, steps=4000) == payoff


@pytest.mark.parametrize("algorithm", [name for name, row in DISTINCT.items() if "discrete" in row.action_types])
def test_later_rewards_reach_earlier_choices(tmp_path, algorithm):
    assert learnt_score(tmp_path, {"game": "toys:Patience"}, algorithm, steps=4000) == 2


def test_a_turn_based_game_with_masks_and_an_opponent_is_learnt(tmp_path):
    nim = {"game": "toys:Nim", "controls": ["first"], "others": "random", "score": "success"}
    assert learnt_score(tmp_path, nim, "iql", steps=12000) > play_cell(nim, "random", range(500))[1].mean() + 0.25


def test_agents_that_come_and_go_with_their_own_spaces_can_train(tmp_path):
    assert learnt_score(tmp_path, {"game": "toys:Comings"}, "qmix", steps=300) == 11.5


@pytest.mark.parametrize("algorithm", ["mappo", "masac", "matd3", "maddpg", "iql", "qmix", "dcg", "qtran", "coma"])
def test_the_traced_graph_gives_the_objectives_own_gradients_as_the_weights_move(algorithm):
    trainer = Trainer(training_job({"game": "spread"}, algorithm, batch=300))
    trainer.round(), trainer.round()
    experience = trainer._collect(9, 10, 0.5)
    steps = experience.encoded(trainer.rule, 1.0)
    steps = trainer.rule.with_advantages(steps, torch.from_numpy(experience.live)) if trainer.rule.on_policy else steps
    steps, results = trainer.rule.prepare(select_rows(steps, torch.arange(64))), []
    for gradients in (trainer.updater.gradients, trainer.updater.traced_gradients):
        torch.manual_seed(0)
        results.append([g for g in gradients(steps, trainer.rule.phases - 1) if g is not None])
    torch.testing.assert_close(*results)
    assert all(trainer.updater._traced.values())
    assert trainer.rule.on_policy or any(
        (target - online).abs().max() > 0 for target, online in trainer.rule.target_pairs()
    )


def test_large_gradients_are_clipped_and_targets_follow_by_tau():
    trainer = Trainer(training_job({"game": "spread"}, "iql"))
    steps = select_rows(trainer._collect(0, 4, 1.0).encoded(trainer.rule, reward_scale=1e4), torch.arange(64))
    target, online = trainer.rule.target_pairs()[0]
    before = target.detach().clone()
    trainer.updater.update(steps)
    norm = torch.cat([parameter.grad.flatten() for parameter in trainer.updater.parameters]).norm()
    assert norm.item() == pytest.approx(MAX_GRADIENT_NORM, rel=1e-4)
    assert not torch.equal(target, before) and torch.equal(target, before.lerp(online, TARGET_TAU))


@pytest.mark.parametrize(("name", "answer"), [("trace_operators", None), ("has_onednn_linear", False)])
def test_training_is_the_same_without_torchs_private_optimisations(monkeypatch, name, answer):
    def trained():
        trainer = Trainer(training_job({"game": "spread"}, "iql", batch=100, minibatch=256, steps_per_update=50))
        trainer.round()
        return trainer.rule.network.state_dict()

    expected = trained()
    monkeypatch.setattr(torch_internals, name, lambda *arguments: answer)
    monkeypatch.delattr(torch_internals, "onednn_linear")
    torch.testing.assert_close(trained(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("algorithm", ["mappo", "masac", "qmix"])
def test_a_checkpoint_restores_the_learner(algorithm):
    job = training_job({"game": "spread"}, algorithm, batch=300)
    first = Trainer(job)
    first.round()
    second = Trainer(job, first.checkpoint())
    assert (second.weights(), second.curve) == (first.weights(), first.curve)
    second.round()
    assert second.steps > first.steps and second.updater.updates > first.updater.updates


def test_central_critics_see_the_others_and_local_ones_do_not():
    for algorithm, central in [("ippo", False), ("mappo", True)]:
        critic = Trainer(training_job({"game": "spread"}, algorithm)).rule.critic
        inputs = torch.randn(1, 3, 21)
        moved = inputs + torch.tensor([0.0, 1.0, 1.0])[:, None]
        assert (critic(inputs)[0, 0] != critic(moved)[0, 0]).item() == central


@pytest.mark.parametrize(
    ("game", "algorithm", "actions", "message"),
    [
        ("gymnasium:CartPole-v1", "sac", None, "sac needs continuous actions.* Choose from: ppo"),
        ("gymnasium:Pendulum-v1", "qmix", None, "qmix needs discrete actions"),
        ("spread", "maddpg", "discrete", "maddpg needs continuous actions"),
    ],
)
def test_an_algorithm_that_does_not_suit_the_actions_is_refused(game, algorithm, actions, message):
    with pytest.raises(UserError, match=message):
        training_job({"game": game}, algorithm, actions).roster()


@given(st.integers(0, 2**31))
def test_max_plus_is_exact_on_a_tree(seed):
    rng, edges = np.random.default_rng(seed), np.array([(0, 1), (1, 2), (1, 3)])
    utilities, payoffs = rng.normal(size=(1, 4, 3)), rng.normal(size=(1, 3, 3, 3))

    def value(joint):
        return sum(utilities[0, range(4), joint]) + sum(
            payoffs[0, n, joint[a], joint[b]] for n, (a, b) in enumerate(edges)
        )

    assert tuple(max_plus(utilities, payoffs, edges)[0]) == max(itertools.product(range(3), repeat=4), key=value)


def test_max_plus_gives_a_row_the_same_actions_in_any_batch():
    draw, edges = np.random.default_rng(0).standard_normal, np.array([[0, 1], [0, 2], [1, 2]])
    utilities, payoffs = draw((300, 3, 4)), draw((300, 3, 4, 4))
    alone = [max_plus(utilities[[row]], payoffs[[row]], edges)[0] for row in range(300)]
    assert np.array_equal(max_plus(utilities, payoffs, edges), alone)


def test_a_prize_on_the_last_step_counts_once(tmp_path):
    assert learnt_score(tmp_path, {"game": "toys:Impatience", "horizon": 3}, "iql", steps=4000) == 0


def test_a_central_critic_teaches_only_its_own_agents_action():
    torch.manual_seed(0)
    critic = Critic(training_job({"game": "spread"}, "maddpg").roster(), 21 + 5, central=True)
    inputs, actions = torch.randn(1, 3, 21), torch.randn(1, 3, 5, requires_grad=True)
    critic(inputs, actions)[0, 0].backward()
    nudge = torch.zeros(1, 3, 5).index_put_((torch.tensor(0),) * 3, torch.tensor(1e-3))
    slope = (critic(inputs, actions + nudge) - critic(inputs, actions - nudge))[0, 0].item() / 2e-3
    assert actions.grad[0, 0, 0].item() == pytest.approx(slope, abs=2e-3) and not actions.grad[0, 1:].any()


def test_agents_that_take_turns_share_no_edge():
    assert not len(training_job({"game": "toys:Nim"}, "dcg").roster().edges([0, 1]))
