"""`SingleOpModel` builds a .tflite file with one op and runs it. `TensorData` describes the op's tensors."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...interpreter import Interpreter
from ...kernels import Registry, Rounding
from ...kernels.arithmetic.fixed_point import round_half_away
from ...kernels.arithmetic.quantization import dequantize, integer_range, quantize
from ...schema import (
    BUILTIN_OPS,
    Array,
    Model,
    Operator,
    Quantization,
    Subgraph,
    TensorSpec,
    builtin_name,
    dtype_of,
    encode_flexbuffer,
    encode_values,
    make_options,
    type_name,
    type_of,
    write_model,
)

# Where the schema's default would silently give a meaningless answer.
_USUAL_OPTIONS: dict[str, dict[str, Any]] = {"SOFTMAX": {"beta": 1.0}}


@dataclass(frozen=True)
class TensorData:
    """A type, such as "int8" or `tflite.TensorType.INT8`, a shape, and optionally a quantization.

    Give the real range as `min` and `max`, or give `scale` and `zero_point`. A list of scales is per-channel, along
    `axis`. A range is spread over the whole type, except for types over 8 bits, which are symmetric about zero.
    """

    type: str | int
    shape: Sequence[int] = ()
    min: float = 0.0
    max: float = 0.0
    _: KW_ONLY
    scale: float | Sequence[float] | None = None
    zero_point: int | Sequence[int] = 0
    axis: int = 0
    shape_signature: Sequence[int] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "type", type_name(self.type))


def _described(data: TensorData | str | int) -> TensorData:
    return data if isinstance(data, TensorData) else TensorData(data)


def quantization_of(data: TensorData) -> Quantization | None:
    has_range = bool(data.min or data.max)
    if data.scale is not None:
        if has_range:
            raise ValueError("give a tensor either min and max, or a scale, not both")
        scales = np.array(data.scale, np.float32).reshape(-1)
        return Quantization(scales, np.broadcast_to(np.array(data.zero_point, np.int64), scales.shape), data.axis)
    if not has_range or "int" not in type_name(data.type):
        return None
    if not data.min <= 0 <= data.max:
        raise ValueError(f"a quantized range must hold zero, and [{data.min}, {data.max}] does not")
    lowest, highest = integer_range(type_name(data.type))
    low, high = np.float32(data.min), np.float32(data.max)
    if highest > 255:
        scale, zero_point = max(-low, high) / np.float32(highest), 0
    else:
        scale = (high - low) / np.float32(highest - lowest)
        zero_point = int(np.clip(round_half_away(lowest - low / scale), lowest, highest))
    return Quantization(np.array([scale], np.float32), np.array([zero_point], np.int64))


class SingleOpModel:
    """Add inputs in the op's order, add outputs, `build`, `populate`, `invoke`, `extract`.

    `op` is a builtin's name, such as "CONV_2D", or its `tflite.BuiltinOperator` code. Any other name is a custom op.
    Further keywords are the op's options, by their names in the schema. An enum is a string or a code:
    `padding="SAME"` or `padding=tflite.Padding.SAME`. Adding a tensor returns its index, which the other methods take.
    """

    def __init__(
        self,
        op: str | int,
        /,
        *,
        backend: str | None = None,
        rounding: Rounding = "litert",
        registry: Registry | None = None,
        num_threads: int | None = None,
        **options: Any,
    ) -> None:
        op = op if isinstance(op, str) else builtin_name(op)
        if op in BUILTIN_OPS:
            self._operator = Operator(op, (), (), make_options(op, **_USUAL_OPTIONS.get(op, {}) | options))
        else:
            self._operator = Operator(op, (), (), is_custom=True, custom_options=encode_flexbuffer(options))
        self._settings: dict[str, Any] = {
            "backend": backend,
            "rounding": rounding,
            "registry": registry,
            "num_threads": num_threads,
        }
        self._tensors: list[TensorSpec] = []
        self._inputs: list[int] = []
        self._outputs: list[int] = []
        self._intermediates: list[int] = []
        self._interpreter: Interpreter | None = None

    def add_input(self, data: TensorData | str | int) -> int:
        return self._add(self._inputs, data)

    def add_variable_input(self, data: TensorData) -> int:
        """An input that keeps its state between invokes."""
        return self._add(self._inputs, data, is_variable=True)

    def add_const_input(self, values: ArrayLike, data: TensorData | str | int | None = None) -> int:
        """A constant, of the values' own type unless `data` says otherwise. Floats are quantized if `data` is."""
        array = np.asarray(values)
        data = _described(type_of(array.dtype) if data is None else data)
        array = array.reshape(data.shape or array.shape)
        if (quantization := quantization_of(data)) and array.dtype.kind == "f":
            array = quantize(array, quantization, type_name(data.type))
        return self._add(
            self._inputs, replace(data, shape=array.shape), data=encode_values(array, type_name(data.type))
        )

    def add_null_input(self) -> None:
        """Leaves out an optional input."""
        self._inputs.append(-1)

    def add_intermediate(self, data: TensorData) -> int:
        """A tensor that only carries quantization parameters, as integer LSTMs have."""
        return self._add(self._intermediates, data)

    def add_output(self, data: TensorData | str | int) -> int:
        return self._add(self._outputs, data)

    def to_bytes(self) -> bytes:
        """The .tflite file."""
        inputs, outputs = tuple(self._inputs), tuple(self._outputs)
        operator = replace(self._operator, inputs=inputs, outputs=outputs, intermediates=tuple(self._intermediates))
        fed = tuple(k for k in inputs if k >= 0 and self._tensors[k].data is None and not self._tensors[k].is_variable)
        return write_model(Model((Subgraph(tuple(self._tensors), (operator,), fed, outputs),)))

    def build(self) -> None:
        """Writes the file, loads it and allocates its tensors."""
        interpreter = Interpreter(model_content=self.to_bytes(), **self._settings)
        interpreter.allocate_tensors()
        self._interpreter = interpreter

    @property
    def interpreter(self) -> Interpreter:
        if self._interpreter is None:
            raise RuntimeError("call build() first, after adding every input and output")
        return self._interpreter

    def populate(self, tensor: int, values: ArrayLike) -> None:
        """Sets a tensor's raw values, given flat or in its shape."""
        self.interpreter.set_tensor(tensor, self._shaped(tensor, values, dtype_of(self._tensors[tensor].type)))

    def quantize_and_populate(self, tensor: int, values: ArrayLike) -> None:
        """Sets a quantized tensor from real numbers."""
        real = self._shaped(tensor, values, np.dtype(np.float32))
        self.populate(tensor, quantize(real, self._quantization(tensor), self._tensors[tensor].type))

    def invoke(self) -> None:
        self.interpreter.invoke()

    def extract(self, tensor: int) -> Array:
        return self.interpreter.get_tensor(tensor)

    def extract_dequantized(self, tensor: int) -> Array:
        return dequantize(self.extract(tensor), self._quantization(tensor))

    def output_shape(self, tensor: int) -> tuple[int, ...]:
        return tuple(self.interpreter.get_tensor_details()[tensor]["shape"].tolist())

    def _add(self, role: list[int], description: TensorData | str | int, /, **fields: Any) -> int:
        data = _described(description)
        signature = None if data.shape_signature is None else tuple(data.shape_signature)
        index = len(self._tensors)
        spec = TensorSpec(
            f"tensor{index}", type_name(data.type), tuple(data.shape), signature, quantization_of(data), **fields
        )
        self._tensors.append(spec)
        role.append(index)
        return index

    def _shaped(self, tensor: int, values: ArrayLike, dtype: np.dtype[Any]) -> Array:
        array, shape = np.asarray(values, dtype), self.output_shape(tensor)
        if array.size != np.prod(shape):
            raise ValueError(f"tensor {tensor} has shape {list(shape)}, and {array.size} values were given")
        return array.reshape(shape)

    def _quantization(self, tensor: int) -> Quantization:
        quantization = self._tensors[tensor].quantization
        if quantization is None:
            raise ValueError(f"tensor {tensor} is not quantized: give its TensorData a range or a scale")
        return quantization
