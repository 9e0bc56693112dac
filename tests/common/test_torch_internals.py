"""Each private name of torch still has its effect. A failure here means that a release of torch has changed one."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import mgce_ray
from mgce_ray.common import torch_internals
from mgce_ray.fitting.adamw import BETA1, BETA2, AdamW

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build has no oneDNN")


@needs_onednn
@pytest.mark.parametrize(("name", "activation"), [(None, nn.Identity()), ("relu", torch.relu), ("tanh", torch.tanh)])
@torch.no_grad()
def test_onednn_gives_a_linear_layer_and_its_activation(name, activation):
    assert torch_internals.has_onednn_linear()
    layer, rows = nn.Linear(20, 7), torch.randn(600, 20)
    packed = torch_internals.onednn_pack_weight(layer.weight, 8192)
    arguments = torch_internals.onednn_linear_arguments(rows, packed, layer.bias, name)
    torch.testing.assert_close(torch_internals.onednn_linear_operator()(*arguments), activation(layer(rows)))
    torch.testing.assert_close(torch_internals.onednn_linear(rows, layer.weight, None), rows @ layer.weight.T)


def test_onednn_is_unavailable_if_its_operators_are_gone(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    assert not torch_internals.has_onednn_linear.__wrapped__()


def test_onednn_is_unavailable_if_its_answer_is_wrong(monkeypatch):
    monkeypatch.setattr(torch_internals, "onednn_linear_operator", lambda: lambda *arguments: torch.zeros(2, 4))
    assert not torch_internals.has_onednn_linear.__wrapped__()


def test_a_trace_includes_autograd_and_follows_the_weights():
    weight, calls = nn.Parameter(torch.tensor([1.0, 2.0])), []

    def gradient(rows):
        calls.append(rows.sum().item())  # TorchRL's objectives read values too
        return torch.autograd.grad((rows * weight).square().sum(), weight)[0]

    graph = torch_internals.trace_operators(gradient, [torch.ones(2)])
    with torch.no_grad():
        weight += 1
    assert graph(torch.tensor([1.0, 2.0])).tolist() == [4, 24] and len(calls) == 1
    products = graph.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor)
    assert products[0].meta["val"].shape == (2,)


def test_there_is_no_trace_if_the_tracer_is_gone(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.fx.experimental.proxy_tensor", None)
    assert torch_internals.trace_operators(torch.relu, [torch.ones(2)]) is None


@torch.no_grad()
def test_operators_are_watched_with_their_arguments():
    rows, calls = torch.ones(2), []
    with torch_internals.watch_operators(calls.append):
        rows.add(1).normal_()
    add, normal = calls
    assert (add.name, add.arguments, add.written, add.is_random) == (
        "add",
        {"self": rows, "other": 1, "alpha": 1},
        [],
        False,
    )
    assert (normal.name, normal.written, normal.is_random) == ("normal", [add.result], True)


def test_distributions_go_unvalidated_only_inside_the_context(monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)  # libraries switch it off for good
    with torch_internals.unvalidated_distributions():
        torch.distributions.Normal(0, -1)
    with pytest.raises(ValueError):
        torch.distributions.Normal(0, -1)


class Nested(nn.Module):
    def forward(self, parts, offset):
        return {"sum": parts["z"] + 2 * parts["a"] + offset}


def test_an_exported_programs_inputs_limit_and_flat_module():
    rows = {0: torch.export.Dim("rows", max=100)}
    examples = ({"z": torch.ones(3), "a": torch.ones(3)}, torch.ones(3))
    program = torch.export.export(Nested(), examples, dynamic_shapes=({"z": rows, "a": rows}, rows))
    assert torch_internals.exported_input_names(program) == ["z", "a", "offset"]
    size = program.graph.find_nodes(op="placeholder")[0].meta["val"].shape[0]
    assert [torch_internals.exported_size_limit(program, size, at_most) for at_most in (50, 500)] == [50, 100]
    [total] = torch_internals.exported_flat_module(program).forward(*torch.tensor([[1.0], [10.0], [100.0]]))
    assert total.tolist() == [121]


@pytest.mark.parametrize("has_private_name", [True, False])
def test_our_adamw_takes_the_steps_of_torchs(has_private_name, monkeypatch):
    if not has_private_name:
        monkeypatch.setattr(torch_internals, "_FUSED_ADAMW", "a_name_that_is_gone")
    assert hasattr(torch, torch_internals._FUSED_ADAMW) == has_private_name
    ours, theirs, unused = (nn.Parameter(torch.linspace(-1, 2, 7)) for _ in range(3))
    optimiser = AdamW({0.5: [ours, unused]}, weight_decay=0.1)
    reference = torch.optim.AdamW([theirs], 0.05, (BETA1, BETA2), weight_decay=0.1, fused=True)
    for _ in range(5):
        reference.zero_grad()
        (ours.sin() + theirs.sin()).sum().backward()
        optimiser.step(0.2, 0.5)
        reference.step()
    assert torch.equal(ours, theirs) and torch.equal(unused, torch.linspace(-1, 2, 7))


def test_compiling_prefixes_the_names_of_weights():
    compiled = torch.compile(nn.Linear(1, 1, bias=False), backend="eager")
    assert list(compiled.state_dict()) == [torch_internals.COMPILED_PREFIX + "weight"]


def test_no_other_module_names_a_private_part_of_torch():
    private = re.compile(r"\btorch(\.\w+)*(\._[a-z]|\.experimental\b|\.ops\.mkldnn)|from torch\S* import _")
    files = Path(mgce_ray.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["torch_internals.py"]
