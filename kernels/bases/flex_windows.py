"""The sliding window that a TensorFlow op's attributes describe."""

from collections.abc import Sequence

from ...schema import Options, Shape
from ..arithmetic.window import Window, WindowAxis
from ..checks import require


def require_channels_last(attributes: Options) -> None:
    layout = attributes.get("data_format", "NHWC")
    require(layout in ("NHWC", "NDHWC"), f"its data_format is {layout}; convert the model with channels last")


def padding_of(attributes: Options) -> str:
    require_channels_last(attributes)
    require(attributes.padding in ("SAME", "VALID"), f"its padding is {attributes.padding}, not SAME or VALID")
    return str(attributes.padding)


def spatial_attribute(attributes: Options, name: str, axes: int) -> Shape:
    """The spatial part of an attribute that has a value for each axis. The batch and channel values must be 1."""
    values = attributes.get(name) or (1,) * (axes + 2)
    require(isinstance(values, tuple) and all(isinstance(v, int) for v in values), f"its {name} cannot be {values!r}")
    require(len(values) == axes + 2 and values[0] == values[-1] == 1, f"its {name} cannot be {list(values)}")
    return tuple(values[1:-1])


def window_of(attributes: Options, sizes: Sequence[int], taps: Sequence[int] | None = None) -> Window:
    """The window over spatial axes of these sizes. Without `taps`, its size comes from the attribute `ksize`."""
    padding = padding_of(attributes)
    ksize, strides, dilations = (
        spatial_attribute(attributes, name, len(sizes)) for name in ("ksize", "strides", "dilations")
    )
    require(taps or set(dilations) == {1}, f"its dilations cannot be {list(dilations)}")
    return tuple(WindowAxis.of(*axis, padding) for axis in zip(sizes, taps or ksize, strides, dilations, strict=True))
