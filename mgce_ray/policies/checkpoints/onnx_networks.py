"""Playing ONNX files with ONNX Runtime."""

from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat
from mgce_ray.policies.checkpoints.network_cache import cached_by_content
from mgce_ray.policies.dense.dense_network import Steps
from mgce_ray.policies.devices import wants_gpu
from mgce_ray.policies.network_policy import Input, Network, NetworkPolicy
from mgce_ray.policies.policy import Policy


def load_onnx(path: Path, spec: StrategySpec, seat: Seat, root: str) -> Policy:
    return NetworkPolicy(_network(path), spec, seat)


@cached_by_content
def _network(path: Path) -> Network:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # an actor has one core
    options.log_severity_level = 3  # errors only
    cuda = [name for name in onnxruntime.get_available_providers() if wants_gpu() and name == "CUDAExecutionProvider"]
    session = onnxruntime.InferenceSession(path, options, providers=[*cuda, "CPUExecutionProvider"])
    input_nodes = session.get_inputs()
    shapes = [tuple(size if isinstance(size, int) else None for size in node.shape) for node in input_nodes]
    inputs = [Input(node.name, shape[1:], _dtype(node.type)) for node, shape in zip(input_nodes, shapes, strict=True)]

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        feed = {node.name: np.ascontiguousarray(values) for node, values in zip(inputs, arrays, strict=True)}
        return session.run(None, feed)

    return Network(run, inputs, fixed_rows=shapes[0][0], read_steps=None if cuda else partial(_steps, path))


def _steps(path: Path, batch: np.ndarray) -> Steps | None:
    from mgce_ray.policies.dense.onnx_steps import onnx_steps  # without the package onnx, ONNX Runtime plays the file

    return onnx_steps(path, batch)


def _dtype(name: str) -> np.dtype:
    element = name.removeprefix("tensor(").removesuffix(")")
    return np.dtype("float32" if element == "float" else element)
