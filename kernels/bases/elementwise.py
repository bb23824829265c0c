"""The base class of elementwise ops, whose inputs broadcast against one another."""

import sys
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import ClassVar

import numpy as np

from ...schema import Array, Shape
from ...system.caching import cached_property
from ..arithmetic.indexing import map_in_chunks
from ..arithmetic.stand_ins import as_array
from ..checks import FLOATS, INTEGERS, QUANTIZED, require, require_quantized, require_same_type, require_type
from ..errors import KernelError
from ..node import Node
from ..parameters import DescribedKernel, Parameters
from ..parameters.elementwise import ElementwiseKind, ElementwiseParameters, Rule
from ..registry import builtin
from ..tensor import Tensor

REALS = FLOATS + INTEGERS
Types = tuple[str, ...]

_NARROW_FLOATS = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")


def broadcast_shape(tensors: Sequence[Tensor]) -> Shape:
    """NumPy's own `broadcast_shapes` is slower, and stops at rank 32."""
    if len(shapes := {tensor.shape for tensor in tensors} - {()}) <= 1:
        return shapes.pop() if shapes else ()
    shape = []
    for sizes in zip_longest(*(reversed(tensor.shape) for tensor in tensors), fillvalue=1):
        size, *others = set(sizes) - {1} or {1}
        if others:
            listed = " and ".join(str(list(tensor.shape)) for tensor in tensors)
            raise KernelError(f"the shapes {listed} do not broadcast: from the last axis on, sizes must be equal or 1")
        shape.append(size)
    return tuple(reversed(shape))


def is_quantized(*tensors: Tensor) -> bool:
    """Whether these integers stand for real numbers. If one tensor has a scale, they all need one."""
    if not any(tensor.type in QUANTIZED and tensor.quantization for tensor in tensors):
        return False
    require_quantized(*tensors)
    for tensor in tensors:
        is_near_range = abs(tensor.zero_point) <= 256**tensor.dtype.itemsize
        require(
            is_near_range, f"tensor {tensor.index} has the zero point {tensor.zero_point}, far outside {tensor.type}"
        )
    return True


def widened(array: Array) -> Array:
    """Floats of under 32 bits are computed in float32, and rounded once."""
    return array.astype(np.float32) if array.dtype.type.__name__ in _NARROW_FLOATS else array


class Elementwise(DescribedKernel):
    """A subclass defines `formula`. If the op has a quantized form, it also defines `quantized_rule`."""

    kind: ClassVar[ElementwiseKind | None] = None
    """The name by which back ends know `formula`. Without a name, they can only compile it as a lookup table."""
    arity: ClassVar[int] = 1
    types: ClassVar[Types] = FLOATS
    """The types that `formula` takes."""
    quantized_types: ClassVar[Types] = ()
    """The types that have a quantized rule. Other integers go to `formula` raw, whatever their scales."""
    has_shared_formula: ClassVar[bool] = False
    """Whether `formula` also runs on the stand-ins of arithmetic/stand_ins.py, so that it needs no `kind`."""

    quantized: Rule | None = None
    """The prepared arithmetic, if this node is quantized."""
    _is_configured = False

    def prepare(self, node: Node) -> None:
        if not self._is_configured:  # a dynamic node is prepared at each invoke
            self.check_types(node)
            self.dtype = node.output.dtype
            self.input_dtypes = tuple([tensor.dtype for tensor in node.inputs])
            self.configure(node)
            self.quantized = node.reuse("rule", lambda: self.quantized_rule(node) if self._needs_rule(node) else None)
            self._is_configured = True
        node.output.resize(broadcast_shape(node.inputs))

    def check_types(self, node: Node) -> None:
        require_same_type(*node.expect_inputs(self.arity), node.output)
        require_type(node.input(0), dict.fromkeys(self.types + self.quantized_types))

    def configure(self, node: Node) -> None:
        """Reads the op's options, and stores what it needs on `self`."""

    def quantized_rule(self, node: Node) -> Rule:
        """The rule serves every size of the node, so it must not depend on shapes or values, or refer to the kernel."""
        raise NotImplementedError

    def check_values(self, *arrays: Array) -> None:
        """Raises KernelError for values that the op refuses."""

    def formula(self, *arrays: Array) -> Array:
        """The op on plain numbers. The result is converted to the output's type."""
        raise NotImplementedError

    def compute(self, *arrays: Array) -> Array:
        """Computes the output for inputs of any shapes, after `prepare`. The result may be one of the input arrays."""
        arrays = tuple(map(np.asarray, arrays))
        self.check_values(*arrays)
        with np.errstate(all="ignore"):
            if self.quantized is None:
                return np.asarray(self.formula(*map(widened, arrays)), self.dtype)
            return self._look_up(arrays) if self._is_worth_a_table(arrays) else self._apply_rule(arrays)

    def eval(self, node: Node) -> None:
        map_in_chunks(self.compute, *(tensor.array for tensor in node.inputs), out=node.output.array)

    def describe(self, node: Node) -> Parameters:
        return self.common_parameters()

    def common_parameters(self) -> ElementwiseParameters:
        """Builds a new record each time. It refers to the kernel, so storing it would make a reference cycle."""
        refuses_values = type(self).check_values is not Elementwise.check_values
        formula = self.formula if self.has_shared_formula else None
        return ElementwiseParameters(self.kind, self.compute, self.quantized, refuses_values, shared_formula=formula)

    def _needs_rule(self, node: Node) -> bool:
        type_name = node.input(0).type
        if type_name not in self.quantized_types:
            return False
        tensors = [tensor for tensor in (*node.inputs, node.output) if tensor.type != "bool"]
        if type_name not in self.types:
            require_quantized(*tensors)
        return is_quantized(*tensors)

    def _apply_rule(self, arrays: Sequence[Array]) -> Array:
        assert self.quantized is not None
        return np.asarray(self.quantized(*(array.astype(np.int64) for array in arrays))).astype(self.dtype)

    def _is_worth_a_table(self, arrays: Sequence[Array]) -> bool:
        bits = 8 * sum(dtype.itemsize for dtype in self.input_dtypes)
        has_own_types = tuple(array.dtype for array in arrays) == self.input_dtypes
        return has_own_types and (bits == 8 or (bits == 16 and max(array.size for array in arrays) >= 2**13))

    @cached_property
    def _table(self) -> Array:
        """The rule's answer for every combination of inputs, by their bit patterns."""
        patterns = (np.arange(256**dtype.itemsize).astype(dtype) for dtype in self.input_dtypes)
        return self._apply_rule(np.ix_(*patterns)).reshape(-1)

    def _look_up(self, arrays: Sequence[Array]) -> Array:
        index, *second = (array.view(f"u{array.itemsize}") for array in arrays)
        if second:
            index = index.astype(np.uint16) << 8 | second[0]
        return np.asarray(self._table.take(index))


class Function(Elementwise):
    """An op whose formula is one NumPy function."""

    function: ClassVar["np.ufunc | staticmethod[..., Array]"]

    @classmethod
    def define(cls, ops: str, function: Callable[..., Array], summary: str, **attributes: object) -> None:
        """Registers a subclass for these builtin ops, when it would only set `function` and other attributes.

        `summary` is its docstring. As with `namedtuple`, the class belongs to the module that called this.
        """
        body = {"function": staticmethod(function), "__doc__": summary, **attributes}
        body["__module__"] = sys._getframe(1).f_globals["__name__"]
        builtin(*ops.split())(type(ops.split()[0].title(), (cls,), body))

    def formula(self, *arrays: Array) -> Array:
        return as_array(self.function(*arrays))
