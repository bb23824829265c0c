"""Builds the recipe for a constant. Where possible it points into the model's file, so the plan holds no values."""

from ...kernels import Context, Tensor
from ...schema import Array, Model
from ...schema.model.content import file_offset
from ...schema.model.values import is_mapped
from ...schema.types import PACKED_BITS
from ..ir.memory import ITEM_SIZE, Constant, View, constant, derived, in_file, of_tensor, of_values
from ..weights.functions import as_type, converted, dequantized, reinterpreted, unpacked


def recipe_of_array(values: Array, model: Model) -> Constant:
    offset = file_offset(model, values)
    return of_values(values) if offset is None else in_file(values.dtype.name, values.shape, offset)


def view_of_tensor(tensor: Tensor, context: Context) -> View:
    """A constant that follows from the file alone keeps its view, for the plans of other sizes."""
    if not tensor.origin:
        return constant(recipe_of_tensor(tensor, context))
    if "view" not in tensor.derived:
        tensor.derived["view"] = constant(recipe_of_tensor(tensor, context))
    view: View = tensor.derived["view"]
    return view


def recipe_of_tensor(tensor: Tensor, context: Context) -> Constant:
    type, shape, spec = tensor.dtype.name, tensor.shape, tensor.spec
    if tensor.made_from and (made := _made_from(tensor, *tensor.made_from, context)):
        return made
    if tensor.origin is None:
        return of_values(tensor.array)
    if tensor.origin == "stored" and (offset := file_offset(context.model, spec.data)) is not None:
        if is_mapped(spec):
            return in_file(type, shape, offset)
        if tensor.type in PACKED_BITS and not spec.sparsity:
            packed = in_file("uint8", (-(-tensor.size * PACKED_BITS[tensor.type] // 8),), offset)
            return derived(unpacked, type, shape, packed, type_name=tensor.type)
    return of_tensor(type, shape, tensor.subgraph, tensor.index, context.rounding)


def _made_from(tensor: Tensor, how: str, source: Tensor, context: Context) -> Constant | None:
    if source.dtype.name not in ITEM_SIZE:
        return None
    stored = recipe_of_tensor(source, context)
    if how == "copy":
        return stored
    if source.dtype.kind == "f":
        return as_type(stored, tensor.type)
    assert source.quantization is not None
    scales, zero_points = source.quantization.scales, source.quantization.zero_points
    numbers = (
        recipe_of_array(values, context.model) for values in (scales, zero_points)[: 1 + bool(zero_points.any())]
    )
    return derived(dequantized, tensor.type, tensor.shape, stored, *numbers, axis=source.quantization.axis)


def as_signed(constant: Constant) -> Constant:
    """Old hybrid models declare their int8 weights as uint8."""
    return derived(reinterpreted, "int8", constant.shape, constant) if constant.type == "uint8" else constant


def before_widening(constant: Constant) -> Constant:
    """The float16 source of float32 values, if they have one. A filter can be packed directly from it."""
    is_widened = constant.function == converted.__name__ and constant.inputs[0].type == "float16"
    return constant.inputs[0] if is_widened else constant
