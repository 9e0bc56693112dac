"""The dense copy of a network, against the framework that it was read from."""

import random
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import TESTS
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from sb3_contrib import ARS, TQC, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn
from torch.distributions import Categorical, Normal

from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat, Turn
from mgce_ray.policies.checkpoints.action_methods import ActionMethod
from mgce_ray.policies.checkpoints.formats import load_checkpoint
from mgce_ray.policies.checkpoints.rllib import RllibPolicy
from mgce_ray.policies.checkpoints.sb3 import Sb3Policy
from mgce_ray.policies.checkpoints.torch_networks import module_policy
from mgce_ray.policies.dense.dense_network import DenseNetwork, Step, dense_copy
from mgce_ray.policies.dense.torch_steps import torch_steps

pytestmark = pytest.mark.filterwarnings("ignore")
SPEC = StrategySpec(policy="net")
OBSERVED, CHOICES, FORCES = spaces.Box(-np.inf, np.inf, (6,)), spaces.Discrete(3), spaces.Box(-2, 3, (3,))
SEEN = np.random.default_rng(1).normal(0, 2, (150, 6)).astype(np.float32)


def seat(acts=FORCES, observed=OBSERVED):
    return Seat(("agent",), observed, (acts,))


def actions(policy, mask=None):
    policy.start(np.arange(len(SEEN)))
    return policy.act(Turn(SEEN, np.arange(len(SEEN)), mask))


def mlp(*between):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(6, 13), *between, nn.Linear(13, 3))
    for values in network.state_dict().values():  # so that no weight or statistic is at its neutral default
        if values.is_floating_point():
            values += torch.rand_like(values) / 5
    return network.eval()


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layers, self.function = mlp(nn.Tanh()), function
        self.register_buffer("offset", torch.arange(6.0))

    def forward(self, seen):
        return self.function(self, seen)


@pytest.mark.parametrize("rows", [1, 7, 16, 17, 33, 64, 65, 150])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_rows_result_does_not_depend_on_its_batch_or_layout(rows, order):
    dense = module_policy(mlp(nn.Tanh(), nn.Linear(13, 13), nn.ReLU()), SPEC, seat()).dense
    assert np.array_equal(dense(np.array(SEEN[-rows:], order=order)), dense(SEEN)[-rows:])


def test_tanh_is_accurate_and_nan_is_not_hidden():
    identity = Step("linear", (np.ones((1, 1)), np.zeros(1)))
    values = np.concatenate([np.linspace(-12, 12, 100_001), [0, 1e-20, np.inf, -np.inf, np.nan]]).astype(np.float32)
    np.testing.assert_allclose(DenseNetwork([identity, Step("tanh")])(values)[:, 0], np.tanh(values), rtol=6e-7)
    np.testing.assert_array_equal(DenseNetwork([identity, Step("relu")])(values)[:, 0], np.maximum(values, 0))


def test_a_batch_of_the_wrong_width_is_refused():
    with pytest.raises(ValueError, match="takes 6 features, not 5"):
        module_policy(mlp(), SPEC, seat()).dense(SEEN[:, :5])


DENSE = {
    "activations": lambda: mlp(nn.ReLU(inplace=True), nn.Tanh(), nn.ELU(0.5), nn.LeakyReLU(0.2), nn.Sigmoid()),
    "silu": lambda: mlp(nn.SiLU(), nn.Hardtanh(), nn.Dropout()),
    "norms": lambda: mlp(nn.LayerNorm(13), nn.ReLU(), nn.BatchNorm1d(13)),
    "no bias": lambda: mlp(nn.Linear(13, 13, bias=False), nn.Softmax(1)),
    "scaling": lambda: Wrapped(lambda net, seen: 2 * net.layers(((seen - net.offset) / 3).clamp(-1, 1)).tanh() + 1),
    "a value too": lambda: Wrapped(lambda net, seen: (net.layers(seen.flatten(1)), seen.sum(1))),
}


@pytest.mark.parametrize("name", DENSE)
def test_dense_modules_are_copied(name):
    network = DENSE[name]()
    policy, expected = module_policy(network, SPEC, seat()), network(torch.tensor(SEEN))
    expected = (expected[0] if isinstance(expected, tuple) else expected).detach().numpy()
    np.testing.assert_allclose(policy.dense(SEEN), expected, atol=1e-5)
    np.testing.assert_allclose(policy.dense(np.tile(SEEN, (20, 1))), np.tile(expected, (20, 1)), atol=1e-5)


def clips_through_a_view(net, seen):
    seen = seen.clone()
    seen[:, :2].clamp_(max=1e5)
    return net.layers(seen)


NOT_DENSE = {
    "a residual": lambda net, seen: net.layers(seen) + seen[:, :3],
    "an unknown activation": lambda net, seen: nn.functional.gelu(net.layers(seen)),
    # No check on sample observations would notice these.
    "a rare branch": lambda net, seen: -net.layers(seen) if (seen == 77).any() else net.layers(seen),
    "a rare branch in numpy": lambda net, seen: -net.layers(seen) if 77 in seen.numpy() else net.layers(seen),
    "a rare choice": lambda net, seen: net.layers(torch.where(seen == 77, 0, seen)),
    "a write through a view": clips_through_a_view,
    "a write to its state": lambda net, seen: net.layers(seen + 0 * net.offset.add_(1)),
}


@pytest.mark.parametrize("name", NOT_DENSE)
def test_other_modules_are_played_by_torch(name):
    network = Wrapped(NOT_DENSE[name])
    policy = module_policy(network, SPEC, seat())
    assert policy.dense is None
    np.testing.assert_allclose(actions(policy), network(torch.tensor(SEEN)).detach().clamp(-2, 3), atol=1e-5)


def test_a_copy_that_disagrees_is_not_used():
    steps = (Step("linear", (np.eye(6), np.zeros(6))),)
    assert dense_copy(lambda batch: steps, lambda batch: batch, SEEN)
    assert not dense_copy(lambda batch: steps, lambda batch: batch.clip(-100, 100), SEEN)


@pytest.mark.parametrize("name", ["activations", "scaling"])
@pytest.mark.parametrize("file_format", ["export", "export of one row", "trace", "onnx"])
def test_files_are_copied(tmp_path, file_format, name):
    network, file = DENSE[name](), tmp_path / ("net.onnx" if file_format == "onnx" else "net.pt")
    examples, shapes = (torch.zeros(3, 6),), ({0: torch.export.Dim.DYNAMIC},)
    if file_format == "trace":
        torch.jit.trace(network, examples).save(file)
    elif file_format == "onnx":
        torch.onnx.export(network, examples, file, dynamic_shapes=shapes, verbose=False)
    elif file_format == "export":
        torch.export.save(torch.export.export(network, examples, dynamic_shapes=shapes), file)
    else:
        torch.export.save(torch.export.export(network, (torch.zeros(1, 6),)), file)
    policy = load_checkpoint(file, SPEC, seat(), str(tmp_path))
    np.testing.assert_allclose(policy.dense(SEEN), network(torch.tensor(SEEN)).detach(), atol=1e-5)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp()

    def forward(self, seen):
        return -self.layers(seen) if bool((seen == 77).any()) else self.layers(seen)


def test_a_branch_in_torchscript_is_noticed():
    assert module_policy(torch.jit.script(mlp(nn.ReLU())), SPEC, seat()).dense
    assert not module_policy(torch.jit.script(Branches()), SPEC, seat()).dense


class CleanRlAgent(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic, self.log_std = mlp(nn.Tanh()), nn.Linear(6, 1), nn.Parameter(torch.zeros(1, 3))

    def choose(self, seen):
        choices = Categorical(logits=self.actor(seen))
        action = choices.sample()
        return action, choices.log_prob(action), choices.entropy(), self.critic(seen)

    def push(self, seen):
        mean = self.actor(seen)
        forces = Normal(mean, self.log_std.expand_as(mean).exp())
        action = forces.sample()
        return action, forces.log_prob(action).sum(1), self.critic(seen)


@pytest.mark.parametrize(
    ("method", "acts", "sample"), [("choose", CHOICES, False), ("choose", CHOICES, True), ("push", FORCES, False)]
)
def test_a_method_that_samples_is_copied(method, acts, sample):
    network = ActionMethod(CleanRlAgent(), method, (acts,), sample)
    policy = module_policy(network, StrategySpec(policy="net", sample=sample), seat(acts))
    assert policy.dense
    fast, policy.dense = actions(policy), None
    np.testing.assert_allclose(fast, actions(policy), atol=1e-5)


def game(acts):
    env = gymnasium.Env()
    env.observation_space, env.action_space = OBSERVED, acts
    return env


@pytest.mark.parametrize(
    ("algorithm", "acts", "options"),
    [
        *((algorithm, CHOICES, {}) for algorithm in (PPO, DQN, MaskablePPO)),
        *((algorithm, FORCES, {}) for algorithm in (PPO, SAC, TD3, TQC, CrossQ)),
        (PPO, FORCES, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        (ARS, CHOICES, {"zero_policy": False}),
    ],
)
def test_stable_baselines_policies_are_copied(tmp_path, algorithm, acts, options):
    model = algorithm("MlpPolicy", game(acts), seed=0, **options)
    if hasattr(model.policy, "value_net"):
        model.policy.action_net.weight.data *= 300  # as initialised, its actions hardly depend on its input
    model.save(tmp_path / "model.zip")
    policy = load_checkpoint(tmp_path / "model.zip", SPEC, seat(acts), str(tmp_path))
    assert policy.dense
    np.testing.assert_allclose(actions(policy), model.predict(SEEN, deterministic=True)[0], atol=2e-5)
    if acts is CHOICES:
        mask = np.arange(3) != np.arange(len(SEEN))[:, None] % 3
        fast, policy.dense = actions(policy, mask), None
        assert fast.tolist() == actions(policy, mask).tolist()


def test_stable_baselines_plays_what_is_recurrent_sampled_or_predicts_in_its_own_way():
    class Lazy(ActorCriticPolicy):
        def predict(self, observation, *arguments, **options):
            return np.zeros(len(observation), int), None

    assert not Sb3Policy(RecurrentPPO("MlpLstmPolicy", game(CHOICES)).policy, SPEC, seat(CHOICES)).dense
    sampled = StrategySpec(policy="net", sample=True)
    assert not Sb3Policy(PPO("MlpPolicy", game(CHOICES)).policy, sampled, seat(CHOICES)).dense
    assert not actions(Sb3Policy(PPO(Lazy, game(CHOICES)).policy, SPEC, seat(CHOICES))).any()


@pytest.mark.parametrize(
    ("acts", "sample"), [(CHOICES, False), (CHOICES, True), (spaces.MultiDiscrete([2, 3]), False), (FORCES, False)]
)
def test_rllib_modules_are_copied(acts, sample):
    module = DefaultPPOTorchRLModule(observation_space=OBSERVED, action_space=acts, model_config={}).eval()
    policy = RllibPolicy(module, [], True, StrategySpec(policy="net", sample=sample), seat(acts))
    assert policy.dense
    fast, policy.dense = actions(policy), None
    np.testing.assert_allclose(fast, actions(policy), atol=1e-5)


def test_loading_does_not_import_torchs_compiler(tmp_path):
    SAC("MlpPolicy", "Pendulum-v1", buffer_size=1).save(tmp_path / "model.zip")
    script = f"""
import sys
from helpers import play_cell
play_cell({{"game": "gymnasium:Pendulum-v1", "horizon": 2}}, {str(tmp_path / "model.zip")!r}, range(2))
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=TESTS, text=True).split() == ["False"]


class Explores(nn.Linear):
    def forward(self, batch):
        return super().forward(batch) * (1 if random.random() < 0.999 else -1)


class Counts(nn.Linear):
    calls = 0

    def forward(self, batch):
        self.calls += 1
        return super().forward(batch) * (1 if self.calls < 100 else -1)


@pytest.mark.parametrize("kind", [Explores, Counts])
def test_a_module_with_state_or_chance_outside_torch_is_not_copied(kind):
    batch = np.ones((8, 4), np.float32)
    assert torch_steps(nn.Linear(4, 2), batch)
    with pytest.raises(ValueError, match="outside torch"):
        torch_steps(kind(4, 2), batch)
