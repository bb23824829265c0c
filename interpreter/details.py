"""The dictionaries that describe tensors and ops, with the same keys as LiteRT's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..kernels import Node, Tensor
from ..schema import Array, Signature, SparseLevel, Sparsity

Details = dict[str, Any]


def outward_dtype(tensor: Tensor) -> np.dtype[Any]:
    """The type in which users see a tensor's values. As in LiteRT, float8 shows as its raw bytes."""
    return np.dtype(np.int8) if tensor.type.startswith("float8") else tensor.dtype


def tensor_details(tensor: Tensor, tensors: Sequence[Tensor], compress_zero_points: bool) -> Details:
    return {
        "name": tensor.name,
        "index": tensor.index,
        "shape": _int32(tensor.shape),
        "shape_signature": _int32(tensor.spec.shape_signature or tensor.shape),
        "dtype": _scalar_type(tensor),
        "quantization": (tensor.scale, tensor.zero_point),
        "quantization_parameters": _quantization(tensor, tensors, compress_zero_points),
        "sparsity_parameters": _sparsity(tensor.spec.sparsity) if tensor.spec.sparsity else {},
    }


def op_details(node: Node) -> Details:
    return {
        "index": node.index,
        "op_name": node.op,
        "inputs": _int32(node.spec.inputs),
        "outputs": _int32(node.spec.outputs),
        "operand_types": [_scalar_type(tensor) for tensor in node.slots if tensor],
        "result_types": [_scalar_type(tensor) for tensor in node.outputs],
    }


def signature_details(signature: Signature) -> dict[str, dict[str, int]]:
    return {"inputs": dict(sorted(signature.inputs.items())), "outputs": dict(sorted(signature.outputs.items()))}


def _int32(values: Sequence[int] | Array) -> Array:
    return np.array(values, np.int32)


def _scalar_type(tensor: Tensor) -> type[np.generic]:
    scalar: type[np.generic] = np.bytes_ if tensor.type == "string" else outward_dtype(tensor).type
    return scalar


def _quantization(tensor: Tensor, tensors: Sequence[Tensor], compress_zero_points: bool) -> Details:
    scales, zero_points, axis, block_size = np.empty(0, np.float32), _int32([]), 0, 0
    if blocks := tensor.spec.block_quantization:
        block_size = blocks.block_size
        if blocks.scales >= 0 and tensors[blocks.scales].has_memory:
            scales = tensors[blocks.scales].array.flatten()
        if blocks.zero_points >= 0 and tensors[blocks.zero_points].has_memory:
            zero_points = tensors[blocks.zero_points].array.flatten()
    elif affine := tensor.quantization:
        scales, zero_points, axis = affine.scales.copy(), _int32(affine.zero_points), affine.axis
        if compress_zero_points and (zero_points == zero_points[0]).all():
            zero_points = zero_points[:1]
    return {"scales": scales, "zero_points": zero_points, "quantized_dimension": axis, "block_size": block_size}


def _sparsity(sparsity: Sparsity) -> Details:
    return {
        "traversal_order": _int32(sparsity.traversal_order),
        **({"block_map": _int32(sparsity.block_map)} if sparsity.block_map else {}),
        "dim_metadata": [_sparse_level(level) for level in sparsity.levels],
    }


def _sparse_level(level: SparseLevel) -> Details:
    if level.segments is None or level.indices is None:
        return {"format": 0, "dense_size": level.dense_size}
    return {"format": 1, "array_segments": _int32(level.segments), "array_indices": _int32(level.indices)}
