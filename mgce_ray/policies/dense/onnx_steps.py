"""Reading the steps of an ONNX graph."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mgce_ray.policies.dense.dense_network import Step, Steps, extended

_ELEMENTWISE = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid"}
_ARITHMETIC = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div"}
_ALONG_FEATURES = {"Softmax": "softmax", "LogSoftmax": "log_softmax"}


def onnx_steps(path: Path, batch: np.ndarray) -> Steps | None:
    """The steps from a [row, feature] `batch` to the first output of the file at `path`, if they are a known chain."""
    graph = onnx.load(path).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    chains: dict[str, Steps] = {node.name: () for node in graph.input if node.name not in constants and batch.ndim == 2}
    for node in graph.node:  # each comes after its inputs
        options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in options:
            constants[node.output[0]] = numpy_helper.to_array(options["value"])
        varying = [name for name in node.input if name and name not in constants]
        if node.domain or len(varying) != 1 or varying[0] not in chains:
            continue
        if varying[0] != node.input[0] and node.op_type not in ("Add", "Mul"):
            continue
        others = [constants.get(name) for name in node.input if name != varying[0]]
        if (new := _new_steps(node.op_type, others, options)) is not None:
            steps = chains[varying[0]]
            for step in new:
                steps = extended(steps, step)
            chains[node.output[0]] = steps
    return chains.get(graph.output[0].name)


def _new_steps(operator: str, constants: list[Any], options: dict[str, Any]) -> list[Step] | None:
    def optional(**values: Any) -> list[Step]:
        return [
            Step(name, (np.ravel(value).astype(np.float32),)) for name, value in values.items() if value is not None
        ]

    padded: list[Any] = [*constants, None, None]
    first, second = padded[:2]
    if operator in ("Gemm", "MatMul") and first.ndim == 2 and not options.get("transA"):
        weight = options.get("alpha", 1) * (first if options.get("transB") else first.T)
        bias = None if second is None else options.get("beta", 1) * second
        linear = Step("linear", (weight, np.zeros(len(weight), np.float32)))
        return [linear, *optional(add=bias)]
    if operator in _ELEMENTWISE:
        return [Step(_ELEMENTWISE[operator])]
    if operator in _ARITHMETIC and first.shape[:-1] in ((), (1,)):
        return optional(**{_ARITHMETIC[operator]: first})
    if operator == "Clip":
        return optional(at_least=options.get("min", first), at_most=options.get("max", second))
    if operator == "LeakyRelu":
        return optional(leaky_relu=options.get("alpha", 0.01))
    if operator == "Elu":
        return optional(elu=options.get("alpha", 1))
    if operator == "Identity" or (operator == "Cast" and options["to"] == onnx.TensorProto.FLOAT):
        return []
    if options.get("axis", 1) not in (1, -1):
        return None
    if operator in _ALONG_FEATURES:
        return [Step(_ALONG_FEATURES[operator])]
    if operator == "LayerNormalization":
        return [Step("standardise", (options.get("epsilon", 1e-5),)), *optional(mul=first, add=second)]
    return [] if operator == "Flatten" else None
