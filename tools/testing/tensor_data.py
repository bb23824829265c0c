"""`TensorData`: a test's description of one tensor."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ...kernels.arithmetic.fixed_point import round_half_away
from ...kernels.arithmetic.quantization import integer_range
from ...schema import Quantization


@dataclass(frozen=True)
class TensorData:
    """A type such as "int8", a shape, and optionally a quantization.

    Give the real range as `min` and `max`, or give `scale` and `zero_point`. A list of scales is per-channel, along
    `axis`. A range is spread over the whole type, except for types over 8 bits, which are symmetric about zero.
    """

    type: str
    shape: Sequence[int] = ()
    min: float = 0.0
    max: float = 0.0
    _: KW_ONLY
    scale: float | Sequence[float] | None = None
    zero_point: int | Sequence[int] = 0
    axis: int = 0
    shape_signature: Sequence[int] | None = None


def quantization_of(data: TensorData) -> Quantization | None:
    has_range = bool(data.min or data.max)
    if data.scale is not None:
        if has_range:
            raise ValueError("give a tensor either min and max, or a scale, not both")
        scales = np.array(data.scale, np.float32).reshape(-1)
        return Quantization(scales, np.broadcast_to(np.array(data.zero_point, np.int64), scales.shape), data.axis)
    if not has_range or "int" not in data.type:
        return None
    if not data.min <= 0 <= data.max:
        raise ValueError(f"a quantized range must hold zero, and [{data.min}, {data.max}] does not")
    lowest, highest = integer_range(data.type)
    low, high = np.float32(data.min), np.float32(data.max)
    if highest > 255:
        scale, zero_point = max(-low, high) / np.float32(highest), 0
    else:
        scale = (high - low) / np.float32(highest - lowest)
        zero_point = int(np.clip(round_half_away(lowest - low / scale), lowest, highest))
    return Quantization(np.array([scale], np.float32), np.array([zero_point], np.int64))
