"""Layers whose state carries over between invokes."""

from typing import NamedTuple

from ..arithmetic.fixed_point import Multiplier
from ..arithmetic.lstm import Lstm
from ..arithmetic.quantization import Bounds
from ..tensor import Tensor


class IntegerLstmScaling(NamedTuple):
    """The numbers of LiteRT's usual int8 cell, for a layer with neither peepholes nor normalization."""

    from_input: Multiplier  # one for each of `Lstm.gates`, on the first axis
    from_state: Multiplier  # likewise
    cell_bits: int  # the cell state's fraction bits
    cell_clip: int  # in steps; 0 for none
    to_hidden: Multiplier
    hidden_zero_point: int
    from_projection: Multiplier | None
    projection_clip: int
    output_bounds: Bounds


class MicroLstmScaling(NamedTuple):
    """The numbers of TensorFlow Lite Micro's cell, for int8 inputs. The first two are as above."""

    from_input: Multiplier
    from_state: Multiplier
    to_kept: Multiplier
    to_added: Multiplier
    cell_clip: int
    cell_scaling: tuple[int, int]  # the multiplier and the shift of `tanh16`
    to_hidden: Multiplier


class LstmLayer(NamedTuple):
    lstm: Lstm
    scaling: IntegerLstmScaling | MicroLstmScaling | None  # None for float or hybrid weights


class LstmParameters(NamedTuple):
    """Every layer reads input 0 alone: a sequence, or a single step.

    With both directions, the forward layer writes the start of the first output's last axis, and the backward one
    the end of the last output's.
    """

    forward: LstmLayer
    backward: LstmLayer | None = None


class SvdfParameters(NamedTuple):
    data: Tensor
    feature_weights: Tensor  # [filters, depth]
    time_weights: Tensor  # [filters, memory]
    bias: Tensor | None
    state: Tensor
    rank: int  # filters for each unit
    activation: str  # of floats
    asymmetric: bool  # how a hybrid layer quantizes its input
    to_state: Multiplier | None = None  # for int8, as are the next two
    to_output: Multiplier | None = None
    state_zero_point: int = 0
