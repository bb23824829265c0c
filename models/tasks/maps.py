"""What the tasks share whose first output has values for each place in the picture."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array, Shape
from ...system.caching import cached_property
from ..inputs.pictures import View
from .task import Task

_COARSEST_STRIDE = 16  # anything coarser is more likely a map of features
_GRID_STRIDE = 4
_KEYPOINT_COUNTS = (14, 15, 16, 17, 18, 19, 21, 68, 98, 133)  # of the well-known data sets


class MapTask(Task):
    @cached_property
    def map_shape(self) -> Shape | None:
        """Height, width and channels, if the model takes a picture and its only output is a map of it."""
        if self.layout is None or len(self.outputs) != 1 or len(shape := self.outputs[0].shape) not in (2, 3, 4):
            return None
        height, width, channels = (shape[axis] if axis is not None else 1 for axis in self._axes(shape))
        across, down = self.trial_size
        is_fine = down <= height * _COARSEST_STRIDE and across <= width * _COARSEST_STRIDE and min(height, width) > 1
        is_skewed = not 0.5 < height * across / (width * down or 1) < 2
        is_table = len(shape) < 4 and is_skewed and self.last_op not in ("ARG_MAX", "SOFTMAX", "LOGISTIC")
        return (height, width, channels) if is_fine and channels > 0 and not is_table else None

    @property
    def stride(self) -> float:
        """How many pixels of the input lie along one side of a cell of the map."""
        return self.trial_size[1] / self.map_shape[0] if self.map_shape else 1

    @property
    def is_grid(self) -> bool:
        """A map this coarse may be a mask, heatmaps or a grid of objects, and its structure does not tell which."""
        return self.map_shape is not None and self.map_shape[0] <= -(-self.trial_size[1] // _GRID_STRIDE)

    @property
    def last_op(self) -> str:
        return self.session.last_op(self.outputs[0])

    def could_be_heatmaps(self) -> bool:
        """Heatmaps are coarser than the picture, and have a channel for each keypoint."""
        has_keypoints = bool(self.map_shape and self.map_shape[2] in _KEYPOINT_COUNTS) and self.last_op != "SOFTMAX"
        return self.is_grid or (self.stride >= 2 and has_keypoints)

    def first_map(self, values: Sequence[Array], wanted: str, channels: Sequence[int] = ()) -> Array:
        """The first output, as [height, width, channels]. `channels` are the counts that the task can use."""
        if not values or values[0].ndim not in (2, 3, 4) or values[0].dtype.kind not in "fiub" or not values[0].size:
            raise self.misfit(f"a first output with {wanted} for each pixel")
        if values[0].ndim == 2 and self.layout is None:
            raise self.misfit("a model that takes a picture")
        axes = [axis for axis in self._axes(values[0].shape) if axis is not None]
        moved = np.moveaxis(values[0], axes, range(-len(axes), 0))
        moved = np.atleast_3d(moved[0] if moved.ndim > len(axes) else moved)
        if channels and moved.shape[2] not in channels:
            raise self.misfit(f"a first output with {' or '.join(map(str, channels))} values for each pixel")
        return moved

    def _axes(self, shape: Shape) -> tuple[int, int, int | None]:
        """The axes of the height, the width and any channels."""
        has_batch = shape[0] in (1, -1) or (self.layout is not None and "N" in self.layout.order and shape[2:] > (4,))
        if len(shape) == 2 or (len(shape) == 3 and has_batch):
            return -2, -1, None
        return (-2, -1, -3) if self.is_channels_first else (-3, -2, -1)


def on_picture(plane: Array, view: View, region: tuple[int, int, int, int] | None = None) -> Array:
    """A map's value at each pixel of the picture, or of a region of it. It is -1 where the model did not look.

    Floats are interpolated, and class numbers are not.
    """
    from PIL import Image

    left, top, right, bottom = region or (0, 0, *view.size)
    if left >= right or top >= bottom:
        return np.zeros((max(0, bottom - top), max(0, right - left)), plane.dtype)
    across, down = plane.shape[1] / view.width, plane.shape[0] / view.height
    to_plane = (across, 0, (left - view.left) * across, 0, down, (top - view.top) * down)
    is_float = plane.dtype.kind == "f"
    image = Image.fromarray(plane.astype(np.float32 if is_float else np.int32))
    resample = Image.Resampling.BILINEAR if is_float else Image.Resampling.NEAREST
    size = right - left, bottom - top
    return np.asarray(image.transform(size, Image.Transform.AFFINE, to_plane, resample, fillcolor=-1))
