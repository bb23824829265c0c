"""Writes a Model as a .tflite file, which LiteRT can also read."""

from collections.abc import Mapping
from typing import Any

from ..encoding.layouts import enum_codes
from ..encoding.tables import TableWriter
from ..types import Array
from .options import write_options
from .reader import IDENTIFIER, VERSION
from .records import Model, Operator, Signature, SparseLevel, Sparsity, Subgraph, TensorSpec

_LARGEST_OLD_OPCODE = 127


def write_model(model: Model) -> bytes:
    return _ModelWriter().write(model)


class _ModelWriter:
    def __init__(self) -> None:
        self._out = TableWriter()
        self._buffers = [self._out.table("Buffer")]  # buffer 0 is always empty
        self._buffer_numbers: dict[int, int] = {}
        self._opcodes: dict[tuple[str, bool, int], int] = {}

    def write(self, model: Model) -> bytes:
        out = self._out
        subgraphs = [self._subgraph(subgraph) for subgraph in model.subgraphs]
        metadata = [out.table("Metadata", name=key, buffer=self._buffer(data)) for key, data in model.metadata.items()]
        root = out.table(
            "Model",
            version=VERSION,
            operator_codes=[self._opcode(*key) for key in self._opcodes],
            subgraphs=subgraphs,
            description=model.description,
            buffers=self._buffers,
            metadata=metadata,
            signature_defs=[self._signature(signature) for signature in model.signatures],
        )
        return out.finish(root, IDENTIFIER)

    def _buffer(self, data: Array | None) -> int:
        if data is None or not data.size:  # the format does not tell these apart
            return 0
        if id(data) not in self._buffer_numbers:  # tensors with one array share it, as signatures do their weights
            self._buffer_numbers[id(data)] = len(self._buffers)
            self._buffers.append(self._out.table("Buffer", data=data))
        return self._buffer_numbers[id(data)]

    def _opcode(self, op: str, is_custom: bool, version: int) -> int:
        code = enum_codes("BuiltinOperator")["CUSTOM" if is_custom else op]
        return self._out.table(
            "OperatorCode",
            builtin_code=code,
            deprecated_builtin_code=min(code, _LARGEST_OLD_OPCODE),
            custom_code=op if is_custom else None,
            version=version,
        )

    def _subgraph(self, subgraph: Subgraph) -> int:
        return self._out.table(
            "SubGraph",
            tensors=[self._tensor(tensor) for tensor in subgraph.tensors],
            operators=[self._operator(operator) for operator in subgraph.operators],
            inputs=subgraph.inputs,
            outputs=subgraph.outputs,
            name=subgraph.name,
        )

    def _operator(self, operator: Operator) -> int:
        return self._out.table(
            "Operator",
            opcode_index=self._opcodes.setdefault(
                (operator.op, operator.is_custom, operator.version), len(self._opcodes)
            ),
            inputs=operator.inputs,
            outputs=operator.outputs,
            intermediates=operator.intermediates or None,
            custom_options=operator.custom_options or None,
            **({} if operator.is_custom else write_options(operator.op, operator.options, self._out)),
        )

    def _tensor(self, tensor: TensorSpec) -> int:
        return self._out.table(
            "Tensor",
            name=tensor.name,
            type=enum_codes("TensorType")[tensor.type],
            shape=tensor.shape,
            shape_signature=tensor.shape_signature,
            buffer=self._buffer(tensor.data),
            quantization=self._quantization(tensor),
            sparsity=self._sparsity(tensor.sparsity) if tensor.sparsity else None,
            is_variable=tensor.is_variable,
            has_rank=tensor.has_rank,
        )

    def _quantization(self, tensor: TensorSpec) -> int | None:
        fields: dict[str, Any] = {}
        if affine := tensor.quantization:
            fields |= {"scale": affine.scales, "zero_point": affine.zero_points, "quantized_dimension": affine.axis}
        if blocks := tensor.block_quantization:
            kind, extra = "BlockwiseQuantization", {"block_shape": blocks.block_shape or None}
            if blocks.axes is not None:
                kind, extra = "MultiAxisQuantization", {"quantized_dimensions": blocks.axes}
            fields["details_type"] = enum_codes("QuantizationDetails")[kind]
            fields["details"] = self._out.table(
                kind, scales=blocks.scales, zero_points=blocks.zero_points, block_size=blocks.block_size, **extra
            )
        return self._out.table("QuantizationParameters", **fields) if fields else None

    def _sparsity(self, sparsity: Sparsity) -> int:
        return self._out.table(
            "SparsityParameters",
            traversal_order=sparsity.traversal_order,
            block_map=sparsity.block_map or None,
            dim_metadata=[self._sparse_level(level) for level in sparsity.levels],
        )

    def _sparse_level(self, level: SparseLevel) -> int:
        fields = {"dense_size": level.dense_size}
        for name, values in (("array_segments", level.segments), ("array_indices", level.indices)):
            if values is not None:
                fields["format"] = enum_codes("DimensionType")["SPARSE_CSR"]
                fields[f"{name}_type"] = enum_codes("SparseIndexVector")["Int32Vector"]
                fields[name] = self._out.table("Int32Vector", values=values)
        return self._out.table("DimensionMetadata", **fields)

    def _signature(self, signature: Signature) -> int:
        def entries(names: Mapping[str, int]) -> list[int]:
            return [self._out.table("TensorMap", name=name, tensor_index=index) for name, index in names.items()]

        return self._out.table(
            "SignatureDef",
            signature_key=signature.key,
            subgraph_index=signature.subgraph,
            inputs=entries(signature.inputs),
            outputs=entries(signature.outputs),
        )
