"""Converts between a constant's stored bytes and an array, including packed integers, strings and sparse tensors."""

import math
from itertools import pairwise

import numpy as np

from ..errors import damaged
from ..types import PACKED_BITS, Array, dtype_of
from .records import Shape, Sparsity, Subgraph, TensorSpec

_BYTES_OBJECT_SIZE = 33


def decode_values(tensor: TensorSpec) -> Array:
    """A constant's dense values. Plain types stay read-only views on the file."""
    assert tensor.data is not None
    if tensor.sparsity is None:
        return _flat_values(tensor, tensor.data, math.prod(tensor.shape)).reshape(tensor.shape)
    positions = _sparse_positions(tensor, tensor.sparsity, tensor.data)
    dense = np.zeros(math.prod(tensor.shape), dtype_of(tensor.type))
    dense[positions] = _flat_values(tensor, tensor.data, positions.size)
    return dense.reshape(tensor.shape)


def require_enough_data(tensor: TensorSpec) -> None:
    """Raises the errors that `decode_values` would raise, but reads only sparse indices and string offsets."""
    assert tensor.data is not None
    sparsity = tensor.sparsity
    count = _sparse_positions(tensor, sparsity, tensor.data).size if sparsity else math.prod(tensor.shape)
    if tensor.type == "string":
        _string_bounds(tensor, tensor.data, count)
    elif not dtype_of(tensor.type).hasobject:
        _stored_bytes(tensor, tensor.data, count)


def unpack_bits(packed: Array, type_name: str, count: int) -> Array:
    """The first `count` int4, uint4 or int2 values in a flat uint8 array, a byte each. Low bits come first."""
    bits = PACKED_BITS[type_name]
    per_byte = 8 // bits
    needed = -(-count // per_byte)
    if packed.size < needed:
        raise ValueError(f"{count} {type_name} values need {needed} bytes, and there are {packed.size}")
    # Each field goes to the top of a byte, so that shifting it back down extends its sign.
    fields = np.empty((needed, per_byte), np.uint8)
    for k in range(per_byte):
        np.multiply(packed[:needed], 1 << (8 - bits * (k + 1)), out=fields[:, k])
    values = fields.reshape(-1)[:count].view(dtype_of(type_name))
    values >>= 8 - bits
    return values


def is_mapped(tensor: TensorSpec) -> bool:
    """Whether a tensor's values are used directly from the file, without a copy."""
    dtype, data = dtype_of(tensor.type), tensor.data
    if data is None or tensor.sparsity or tensor.type in PACKED_BITS or dtype.kind in "Ob":
        return False
    size = math.prod(tensor.shape) * dtype.itemsize
    return 0 < size <= data.size and np.frombuffer(data, dtype, 1).flags.aligned


def unpacked_bytes(subgraph: Subgraph) -> int:
    """The memory that decoding all of a subgraph's constants takes."""
    total = 0
    for tensor in subgraph.tensors:
        if tensor.data is not None and not is_mapped(tensor):
            count = math.prod(tensor.shape)
            total += count * dtype_of(tensor.type).itemsize
            total += count * _BYTES_OBJECT_SIZE + tensor.data.size if tensor.type == "string" else 0
    return total


def encode_values(values: Array, type_name: str) -> Array:
    """The bytes that a file stores for these values."""
    if type_name == "string":
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in values.flat]
        ends = np.cumsum([4 * (len(items) + 2), *map(len, items)])
        return np.frombuffer(np.array([len(items), *ends], "<i4").tobytes() + b"".join(items), np.uint8)
    raw = np.ascontiguousarray(values, dtype_of(type_name)).reshape(-1).view(np.uint8)
    if (bits := PACKED_BITS.get(type_name)) is None:
        return raw
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    fields = np.pad(raw & (2**bits - 1), (0, -raw.size % shifts.size)).reshape(-1, shifts.size)
    packed: Array = np.bitwise_or.reduce(fields << shifts, axis=1)
    return packed


def _flat_values(tensor: TensorSpec, data: Array, count: int) -> Array:
    if tensor.type == "string":
        return np.array([data[a:b].tobytes() for a, b in pairwise(_string_bounds(tensor, data, count))], object)
    dtype = dtype_of(tensor.type)
    if dtype.hasobject:
        return np.full(count, None, object)
    stored = _stored_bytes(tensor, data, count)
    if tensor.type in PACKED_BITS:
        return unpack_bits(stored, tensor.type, count)
    if tensor.type == "bool":
        return stored.astype(bool)
    values = stored.view(dtype)
    return values if values.flags.aligned else values.copy()


def _stored_bytes(tensor: TensorSpec, data: Array, count: int) -> Array:
    needed = -(-count * PACKED_BITS.get(tensor.type, 8 * dtype_of(tensor.type).itemsize) // 8)
    if data.size < needed:
        raise damaged(f"{_describe(tensor)} needs {needed} bytes, and its buffer has {data.size}")
    return data[:needed]


def _string_bounds(tensor: TensorSpec, data: Array, count: int) -> list[int]:
    header = data[: 4 * (count + 2)]
    bounds: list[int] = header.view("<i4").tolist() if header.size == 4 * (count + 2) else [-1]
    if bounds[0] != count or any(not 0 <= a <= b <= data.size for a, b in pairwise(bounds[1:])):
        raise damaged(f"{_describe(tensor)} does not hold {count} strings")
    return bounds[1:]


def _sparse_positions(tensor: TensorSpec, sparsity: Sparsity, data: Array) -> Array:
    """The flat dense position of each stored value, found by walking the index tree a level at a time."""
    if dtype_of(tensor.type).hasobject:
        raise damaged(f"{_describe(tensor)} is sparse, which only numbers can be")
    most_values = 8 * data.size // PACKED_BITS.get(tensor.type, 8)
    problem = damaged(f"the sparse indices of {_describe(tensor)} do not fit its shape")
    extents, steps = _sparse_axes(tensor.shape, sparsity) or ((), ())
    if not extents:
        raise problem
    # Each position leads to a stored value or a segment, so a dense level cannot make more than there are of those.
    most = max(most_values, *(level.segments.size for level in sparsity.levels if level.segments is not None), 1)
    positions = np.zeros(1, np.int64)
    for axis, level in zip(sparsity.traversal_order, sparsity.levels, strict=True):
        if level.segments is None or level.indices is None:
            if level.dense_size != extents[axis] or max(positions.size, 1) * level.dense_size > most:
                raise problem
            positions = (positions[:, None] + np.arange(level.dense_size) * steps[axis]).reshape(-1)
            continue
        bounds = level.segments[: positions.size + 1].astype(np.int64)
        counts = np.diff(bounds)
        if bounds.size <= positions.size or bounds[0] != 0 or bounds[-1] > level.indices.size or (counts < 0).any():
            raise problem
        indices = level.indices[: bounds[-1]].astype(np.int64)
        if (counts > extents[axis]).any() or ((indices < 0) | (indices >= extents[axis])).any():
            raise problem
        positions = np.repeat(positions, counts) + indices * steps[axis]
    return positions


def _sparse_axes(shape: Shape, sparsity: Sparsity) -> tuple[list[int], list[int]] | None:
    """The extent and flat step of the real axes, then of the block axes. None if they make no sense."""
    rank, order = len(shape), sparsity.traversal_order
    if len(sparsity.block_map) > rank or len(order) != len(sparsity.levels):
        return None
    if sorted(order) != list(range(rank + len(sparsity.block_map))):
        return None
    extents, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for block_axis, axis in enumerate(sparsity.block_map, rank):
        block = sparsity.levels[order.index(block_axis)].dense_size
        if not 0 <= axis < rank or block < 1 or extents[axis] % block:
            return None
        extents.append(block)
        steps.append(steps[axis])
        extents[axis] //= block
        steps[axis] *= block
    return extents, steps


def _describe(tensor: TensorSpec) -> str:
    return f"tensor {tensor.name!r} ({tensor.type}{list(tensor.shape)})"
