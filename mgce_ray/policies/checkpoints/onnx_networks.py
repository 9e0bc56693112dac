"""ONNX files."""

from pathlib import Path

import numpy as np
import onnxruntime

from mgce_ray.core.study import StrategySpec
from mgce_ray.games.arena import Seat
from mgce_ray.policies.checkpoints.network_cache import cached_by_content
from mgce_ray.policies.devices import wants_gpu
from mgce_ray.policies.network_policy import Input, Network, NetworkPolicy
from mgce_ray.policies.policy import Policy


def load_onnx(path: Path, spec: StrategySpec, seat: Seat) -> Policy:
    return NetworkPolicy(_network(path), spec, seat)


@cached_by_content
def _network(path: Path) -> Network:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # an actor has one core
    options.log_severity_level = 3
    cuda = [name for name in onnxruntime.get_available_providers() if wants_gpu() and name == "CUDAExecutionProvider"]
    session = onnxruntime.InferenceSession(path, options, providers=[*cuda, "CPUExecutionProvider"])
    declared = session.get_inputs()
    sizes = [tuple(size if isinstance(size, int) else None for size in given.shape) for given in declared]
    inputs = [Input(given.name, shape[1:], _dtype(given.type)) for given, shape in zip(declared, sizes, strict=True)]

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        return session.run(None, {i.name: np.ascontiguousarray(a) for i, a in zip(inputs, arrays, strict=True)})

    return Network(run, inputs, fixed_rows=sizes[0][0])


def _dtype(name: str) -> np.dtype:
    element = name.removeprefix("tensor(").removesuffix(")")
    return np.dtype("float32" if element == "float" else element)
