"""Files that torch and ONNX really wrote, against the network that they were written from."""

import io
import shutil
import sys
import zipfile

import gymnasium
import numpy as np
import pytest
import torch
import toys
from helpers import play_cell
from torch import nn

from mgce_ray import UserError
from mgce_ray.common import torch_internals
from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat, Turn
from mgce_ray.policies.checkpoints.formats import checkpoint_files
from mgce_ray.policies.checkpoints.torch_networks import module_policy
from mgce_ray.rollouts.rollout_loop import episode_seeds

pytestmark = pytest.mark.filterwarnings("ignore")
FORMATS = ["export", "export with a fixed batch", "torchscript", "onnx"]


def mlp(inputs, outputs, activation=nn.Tanh):
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(inputs, 16), activation(), nn.Linear(16, outputs)).eval()


def saved(network, examples, folder, file_format="export"):
    file = folder / ("net.onnx" if file_format == "onnx" else "net.pt")
    batch = {0: torch.export.Dim.DYNAMIC}
    shapes = tuple(dict.fromkeys(example, batch) if isinstance(example, dict) else batch for example in examples)
    if file_format == "torchscript":
        torch.jit.trace(network, examples).save(file)
    elif file_format == "onnx":
        torch.onnx.export(network, examples, file, dynamic_shapes=shapes, verbose=False)
    else:
        torch.export.save(
            torch.export.export(network, examples, dynamic_shapes=shapes if file_format == "export" else None), file
        )
    return str(file)


@pytest.mark.parametrize("file_format", FORMATS)
def test_returns_match_a_plain_loop(tmp_path, file_format):
    network, env, expected = mlp(4, 2, nn.ReLU), gymnasium.make("CartPole-v1"), []
    for seed in episode_seeds(0, "s", range(20)).tolist():
        seen, over, steps = env.reset(seed=seed)[0], False, 0
        while not over:
            seen, _, over, _, _ = env.step(network(torch.tensor(seen)).argmax().item())
            steps += 1
        expected.append(steps)
    file = saved(network, (torch.zeros(3, 4),), tmp_path, file_format)
    assert play_cell({"game": "gymnasium:CartPole-v1"}, file, range(20))[1].tolist() == expected


def test_fused_layers_and_chunks_give_the_networks_own_actions(tmp_path):
    network = nn.Sequential(mlp(18, 5), nn.Softplus()).eval()  # it has no dense copy
    strategies = []
    for file_format in ("export", "torchscript", "onnx"):
        (tmp_path / file_format).mkdir()
        strategies.append(
            {
                "policy": saved(network, (torch.zeros(3, 18),), tmp_path / file_format, file_format),
                "actions": "continuous",
            }
        )
    fused, *others = (play_cell({"game": "spread", "horizon": 3}, s, range(1500))[1] for s in strategies)
    assert all(fused == pytest.approx(other, abs=1e-4) for other in others)


def test_an_exported_network_plays_the_same_without_onednn(tmp_path, monkeypatch):
    file = saved(mlp(18, 5, nn.Softplus), (torch.zeros(3, 18),), tmp_path)  # it has no dense copy
    copy = shutil.copy(file, tmp_path / "copy.pt")  # so that it is loaded again

    def returns(policy):
        return play_cell(
            {"game": "spread", "horizon": 3}, {"policy": str(policy), "actions": "continuous"}, range(200)
        )[1]

    fused = returns(file)
    monkeypatch.setattr(torch_internals, "has_onednn_linear", lambda: False)
    monkeypatch.delattr(torch_internals, "onednn_linear_operator")
    assert returns(copy) == pytest.approx(fused, abs=1e-4)


class NestedOutputs(nn.Module):
    def forward(self, seen):
        return {"state": None, "heads": (seen[:, :1] * 0 + torch.tensor([0.0, 0.0, 1.0]), [seen.sum(1)])}


def test_the_first_tensor_of_a_nested_result_is_the_action():
    seat = Seat(("agent",), toys.Toy.observation_space, (toys.Toy.action_space,))
    policy = module_policy(NestedOutputs(), StrategySpec(policy="net"), seat)
    assert policy.act(Turn(np.zeros((2, 2), np.float32), np.arange(2))).tolist() == [2, 2]


class Constant(nn.Module):
    def __init__(self, *values):
        super().__init__()
        self.register_buffer("values", torch.tensor(values))

    def forward(self, seen):
        return seen[:, :1] * 0 + self.values


@pytest.mark.parametrize("outputs", [np.log([0.2, 0.3, 0.5]).tolist(), [0.2, 0.3, 0.5]])
def test_greedy_or_sampled_is_the_studys_choice(tmp_path, outputs):
    file = saved(Constant(*outputs), (torch.zeros(3, 2),), tmp_path)
    assert set(play_cell({"game": "toys:Toy"}, file)[1]) == {5 * 2}
    sampled, again = (play_cell({"game": "toys:Toy"}, {"policy": file, "sample": True}, range(600))[1] for _ in "12")
    assert sampled.mean() == pytest.approx(5 * 1.3, abs=0.2) and sampled.tolist() == again.tolist()


@pytest.mark.parametrize(
    ("acts", "outputs", "options", "pay"),
    [
        ("box", [1.5], {}, 1.5),
        ("box", [0.75], {"rescale": True}, 1.5),
        ("box", [-1.5, 0.0], {}, -1.5),
        ("discrete", [0.0, 0.0, 0.0, 1.0], {}, 4),
        ("multi_discrete", [0.0, 1.0, 1.0, 0.0, 0.0], {}, 2 + 3),
        ("multi_binary", [1.0, -1.0, 1.0], {}, 1 + 3),
    ],
)
def test_outputs_are_read_by_the_action_space(tmp_path, acts, outputs, options, pay):
    strategy = {"policy": saved(Constant(*outputs), (torch.zeros(3, 1),), tmp_path), **options}
    assert set(play_cell({"game": "toys:Spaces", "params": {"seen": "box", "acts": acts}}, strategy, range(4))[1]) == {
        5 * pay
    }


@pytest.mark.parametrize("where", ["observation", "info"])
def test_logits_are_masked(tmp_path, where):
    file = saved(mlp(2, 3), (torch.zeros(3, 2),), tmp_path)
    assert set(play_cell({"game": "toys:Masked", "params": {"where": where}}, file)[1]) == {5}


class ByKey(nn.Module):
    def forward(self, seen):
        return seen["z"][:, :1] * 0 + seen["a"][:, None] / 2


class Flat(nn.Module):
    def forward(self, seen):
        return seen[:, 3:4] / 2 + seen[:, 4:5]


def test_dict_observations_go_in_by_key_or_flattened_in_the_spaces_order(tmp_path):
    scenario = {"game": "toys:Spaces", "params": {"seen": "dict", "acts": "box"}}
    examples = {"a": torch.zeros(3, dtype=torch.int64), "z": torch.zeros(3, 2)}
    by_key = play_cell(scenario, saved(ByKey(), (examples,), tmp_path))[1]
    flat = play_cell(scenario, saved(Flat(), (torch.zeros(3, 5),), tmp_path, "onnx"))[1]
    assert by_key.tolist() == flat.tolist() and len(set(flat)) > 4


@pytest.mark.parametrize(
    ("network", "width", "game", "message"),
    [
        (mlp(7, 2), 7, "gymnasium:CartPole-v1", r"shape \(7,\), but the game's have shape \(4,\)"),
        (mlp(4, 3), 4, "gymnasium:CartPole-v1", "does not fit Discrete"),
        (mlp(18, 5), 18, "spread", "actions: discrete"),
        (nn.Sequential(nn.Dropout(), nn.Linear(4, 2)), 4, "gymnasium:CartPole-v1", "training mode"),
    ],
)
def test_networks_that_do_not_suit_the_game_are_refused(tmp_path, network, width, game, message):
    with pytest.raises(UserError, match=message):
        play_cell({"game": game}, saved(network, (torch.zeros(3, width),), tmp_path))


def test_bare_weights_and_missing_frameworks_are_explained(tmp_path, monkeypatch):
    torch.save(mlp(4, 2).state_dict(), tmp_path / "weights.pt")
    with pytest.raises(UserError, match="weights but not the network"):
        checkpoint_files(tmp_path / "weights.pt", StrategySpec(policy="weights.pt"))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r'pip install "\.\[onnx\]"'):
        checkpoint_files(tmp_path / "net.onnx", StrategySpec(policy="net.onnx"))


@pytest.mark.parametrize(("layer", "message"), [(nn.Dropout(), "after eval"), (nn.Softmax(0), "others in the batch")])
def test_traced_networks_that_would_mislead_are_refused(tmp_path, layer, message):
    file = saved(nn.Sequential(nn.Linear(4, 2), layer), (torch.zeros(3, 4),), tmp_path, "torchscript")
    with pytest.raises(UserError, match=message):
        play_cell({"game": "gymnasium:CartPole-v1"}, file)


@pytest.mark.parametrize("file_format", ["export", "onnx"])
def test_an_overwritten_file_plays_its_new_weights(tmp_path, file_format):
    for outputs, pay in (([0.0, 1.0, 0.0], 5), ([0.0, 0.0, 1.0], 10)):
        file = saved(Constant(*outputs), (torch.zeros(3, 2),), tmp_path, file_format)
        assert set(play_cell({"game": "toys:Toy"}, file, range(4))[1]) == {pay}


class MakesTensors(nn.Module):
    """Its graph names a device, as well as its weights do."""

    def __init__(self):
        super().__init__()
        self.layers = mlp(4, 2)

    def forward(self, seen):
        return self.layers(seen) + torch.ones(2, device=seen.device)


def as_if_from_a_gpu(content):
    """The same archive with the device that a GPU would have written, in its graph, code and pickles."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            entry = source.read(name)
            if entry.startswith(b"PK"):
                entry = as_if_from_a_gpu(entry)
            entry = entry.replace(b'{"type": "cpu", "index": null}', b'{"type": "cuda", "index": 0}')
            entry = entry.replace(b'torch.device("cpu")', b'torch.device("cuda:0")')
            target.writestr(name, entry.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0"))
    return copy.getvalue()


@pytest.mark.parametrize("file_format", ["export", "torchscript"])
def test_a_file_from_a_gpu_plays_on_a_cpu(tmp_path, file_format):
    file, other = saved(MakesTensors(), (torch.zeros(3, 4),), tmp_path, file_format), tmp_path / "gpu.pt2"
    other.write_bytes(as_if_from_a_gpu((tmp_path / "net.pt").read_bytes()))
    if not torch.cuda.is_available():
        with pytest.raises((AssertionError, RuntimeError, NotImplementedError)):
            torch.export.load(other) if file_format == "export" else torch.jit.load(other, "cpu")(torch.zeros(3, 4))
    original, moved = (play_cell({"game": "gymnasium:CartPole-v1"}, str(one), range(20))[1] for one in (file, other))
    assert moved.tolist() == original.tolist()


class CallsCuda(nn.Module):
    def forward(self, seen):
        return seen[:, :2].cuda()


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would run")
def test_code_that_needs_a_gpu_is_explained(tmp_path):
    torch.jit.script(CallsCuda()).save(tmp_path / "net.pt")
    with pytest.raises(UserError, match=r"Export it again after network.cpu\(\)"):
        play_cell({"game": "gymnasium:CartPole-v1"}, str(tmp_path / "net.pt"))
