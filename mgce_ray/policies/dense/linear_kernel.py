"""Linear layers with ReLU or tanh, evaluated a tile of rows at a time so that no hidden value leaves the cache.

Each row is one lane of a vector, and its sums are always taken in the same order. So, unlike with BLAS, a row's result
does not depend on the size of its batch or on its place there, even in the last digit.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from mgce_ray.games.rng import kernel

IDENTITY, RELU, TANH = range(3)
UNITS = 4  # a layer's outputs that are summed at once
# Rows in a tile. The sums of a wide one fill half the vector registers, and a narrow one takes the last few rows.
WIDE, NARROW = (64, 16) if "+avx512f" in codegen.get_host_cpu_features() else (16, 8)
ALIGNMENT = 64  # bytes in a cache line
# Eigen's rational approximation of tanh, which ONNX Runtime and XLA also use. It is within 4e-7 of the true value.
TANH_LIMIT = np.float32(7.99881172180175781)  # where it reaches 1
TANH_NUMERATOR = tuple(
    np.float32(coefficient)
    for coefficient in (
        *(-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08),
        *(1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03),
    )
)
TANH_DENOMINATOR = tuple(
    np.float32(coefficient)
    for coefficient in (1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03)
)


def packed(weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """A layer's [output, input] `weight` and its `bias`, in the order that `run_layers` reads them."""
    padded = np.pad(np.column_stack([bias, weight]).astype(np.float32), ((0, -len(weight) % UNITS), (0, 0)))
    return padded.reshape(-1, UNITS, padded.shape[1]).swapaxes(1, 2).ravel()


def _define_sum_units(context: Any, lanes: Any, weights: Any, source: Any, inputs: Any, target: Any, floor: Any) -> Any:
    """`UNITS` outputs for `lanes` rows, none below `floor`. `weights`, `source` and `target` are addresses.

    It is written in LLVM's vector types, because numba's own vectoriser does not keep the sums in registers.
    """
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    width = lanes.literal_value
    vector, index = ir.VectorType(ir.FloatType(), width), ir.IntType(32)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        _, weights, source, inputs, target, floor = arguments
        weights = builder.inttoptr(weights, ir.FloatType().as_pointer())
        source, target = (builder.inttoptr(address, vector.as_pointer()) for address in (source, target))
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{width}f32"
        )

        def broadcast(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, index(0))
            return builder.shuffle_vector(first, first, ir.VectorType(index, width)(None))

        def weight(group: Any, unit: int) -> Any:
            return broadcast(builder.load(builder.gep(group, [index(unit)])))

        sums = [cgutils.alloca_once_value(builder, weight(weights, unit)) for unit in range(UNITS)]  # the biases
        with cgutils.for_range(builder, inputs) as loop:
            values = builder.load(builder.gep(source, [loop.index]), align=4)
            group = builder.gep(weights, [builder.mul(loop.index, loop.index.type(UNITS))])
            for unit, total in enumerate(sums):
                terms = [values, weight(group, UNITS + unit), builder.load(total)]
                builder.store(builder.call(multiply_add, terms), total)
        floors = broadcast(floor)
        for unit, total in enumerate(map(builder.load, sums)):
            raised = builder.select(builder.fcmp_ordered(">", floors, total), floors, total)  # NaN stays NaN
            builder.store(raised, builder.gep(target, [index(unit)]), align=4)

    return types.void(lanes, types.intp, types.intp, types.intp, types.intp, types.float32), generate


_sum_units: Any = intrinsic(prefer_literal=True)(_define_sum_units)  # numba supplies the `context`


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _tanh(values: np.ndarray) -> None:
    a, b = TANH_NUMERATOR, TANH_DENOMINATOR
    for n in range(len(values)):
        x = values[n]
        x = TANH_LIMIT if x > TANH_LIMIT else x
        x = -TANH_LIMIT if x < -TANH_LIMIT else x
        s = x * x
        numerator = (((((a[0] * s + a[1]) * s + a[2]) * s + a[3]) * s + a[4]) * s + a[5]) * s + a[6]
        values[n] = x * numerator / (((b[0] * s + b[1]) * s + b[2]) * s + b[3])


@kernel
def run_layers(weights: np.ndarray, layers: np.ndarray, batch: np.ndarray, is_transposed: bool) -> np.ndarray:
    """The last layer's outputs, as [output, row].

    Args:
        weights: every layer, `packed`, one after another.
        layers: each layer's number of inputs, number of outputs and activation.
        batch: [row, input], or [input, row] if `is_transposed`.
        is_transposed: see `batch`.
    """
    rows, widest = batch.shape[1 if is_transposed else 0], layers[0, 0]
    for layer in range(len(layers)):
        widest = max(widest, layers[layer, 1] + UNITS)
    outputs = np.empty((layers[-1, 1], rows), np.float32)
    scratch = np.empty(2 * widest * WIDE + ALIGNMENT, np.float32)
    aligned = -np.intp(scratch.ctypes.data) % ALIGNMENT // 4
    source, target = scratch[aligned:], scratch[aligned + widest * WIDE :]
    start = 0
    while start < rows:
        lanes = WIDE if rows - start > WIDE // 2 else NARROW
        count = min(lanes, rows - start)
        _load_tile(batch, is_transposed, start, count, lanes, source)
        address = np.intp(weights.ctypes.data)
        for layer in range(len(layers)):
            inputs, units, activation = layers[layer, 0], layers[layer, 1], layers[layer, 2]
            floor = np.float32(0 if activation == RELU else -np.inf)
            read, write = np.intp(source.ctypes.data), np.intp(target.ctypes.data)
            for unit in range(0, units, UNITS):
                if lanes == WIDE:
                    _sum_units(WIDE, address, read, inputs, write + 4 * unit * WIDE, floor)
                else:
                    _sum_units(NARROW, address, read, inputs, write + 4 * unit * NARROW, floor)
                address += 4 * UNITS * (inputs + 1)
            if activation == TANH:
                _tanh(target[: units * lanes])
            source, target = target, source
        for unit in range(len(outputs)):
            for lane in range(count):  # unsigned, so that no check for a negative index stops it vectorising
                outputs[unit, np.uintp(start + lane)] = source[np.uintp(unit * lanes + lane)]
        start += count
    return outputs


@kernel
def _load_tile(batch: np.ndarray, is_transposed: bool, start: int, count: int, lanes: int, tile: np.ndarray) -> None:
    for feature in range(batch.shape[0 if is_transposed else 1]):
        at = feature * lanes
        if is_transposed:
            for lane in range(count):
                tile[np.uintp(at + lane)] = batch[feature, np.uintp(start + lane)]
        else:
            for lane in range(count):
                tile[np.uintp(at + lane)] = batch[np.uintp(start + lane), feature]
        for lane in range(count, lanes):
            tile[np.uintp(at + lane)] = 0
