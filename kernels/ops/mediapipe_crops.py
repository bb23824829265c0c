"""MediaPipe's ops for a closer look at part of a picture: choose a crop, cut it out, and map its landmarks back.

A crop is a [4, 4] matrix that takes (x, y, 0, 1) in the crop to the same point in the picture. Only the x and y of its
first two rows, and their last column, are read.
"""

import numpy as np

from ...schema import Array
from ..arithmetic.indexing import in_range
from ..checks import (
    integer_option,
    number_option,
    require,
    require_rank,
    require_same_type,
    require_shape,
    require_type,
)
from ..node import Kernel, Node
from ..registry import custom
from ..tensor import Tensor

_VERSION = 2


def _check_operands(node: Node, rank: int, *, takes_crop: bool) -> Tensor:
    version = node.spec.version
    require(version == _VERSION, f"it is version {version} of the op, and only MediaPipe's version {_VERSION} is known")
    data, *crop = node.expect_inputs(2 if takes_crop else 1)
    require_type(data, ("float32",))
    require_same_type(data, *crop, node.output)
    require_rank(data, rank)
    if takes_crop:
        require_shape(crop[0], (data.shape[0], 4, 4), "the matrix")
    return data


def _crop_size(node: Node) -> tuple[int, int]:
    width, height = (integer_option(node.options, name) for name in ("output_width", "output_height"))
    require(min(width, height) > 0, f"the crop is {width} x {height}, and each side should be at least 1")
    return width, height


def _mapped(points: Array, crop: Array) -> Array:
    """Where the crop's [..., 2] points lie in the picture."""
    return np.asarray(points[..., :1] * crop[:2, 0] + points[..., 1:2] * crop[:2, 1] + crop[:2, 3])


@custom("Landmarks2TransformMatrix")
class LandmarksToCrop(Kernel):
    """Makes MediaPipe's matrix for a crop around some landmarks, rotated so that two of them lie at a given angle."""

    def prepare(self, node: Node) -> None:
        batch, count, coordinates = _check_operands(node, rank=3, takes_crop=False).shape
        require(coordinates == 3, f"each landmark has {coordinates} coordinates, and should have 3")
        options, subset = node.options, node.options.get("subset_idxs")
        is_listed = isinstance(subset, list) and subset and all(isinstance(index, int) for index in subset)
        require(is_listed, "the option subset_idxs should list at least one landmark")
        ends = [integer_option(options, f"{side}_rotation_idx") for side in ("left", "right")]
        self.subset, self.ends = (in_range(np.array(indices), count, "landmark") for indices in (subset, ends))
        self.angle = number_option(options, "target_rotation_radians", 0.0)
        self.size = np.array(_crop_size(node))
        self.margins = np.array([number_option(options, name) for name in ("scale_x", "scale_y")])
        require(self.margins.min() > 0, f"scale_x and scale_y should be positive, and are {self.margins.tolist()}")
        node.output.resize((batch, 4, 4))

    def eval(self, node: Node) -> None:
        for landmarks, crop in zip(node.input(0).array, node.output.array, strict=True):
            points = landmarks[:, :2].astype(np.float64)
            across, down = points[self.ends[1]] - points[self.ends[0]]
            tilt = np.arctan2(down, across) - self.angle
            axes = np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])  # the crop's, as columns
            along_axes = points[self.subset] @ axes
            low, high = along_axes.min(axis=0), along_axes.max(axis=0)
            extent = (high - low) * self.margins
            crop[...] = np.eye(4)
            crop[:2, :2] = axes * (extent / self.size)
            crop[:2, 3] = axes @ ((low + high - extent) / 2)


@custom("TransformTensorBilinear")
class CutCrop(Kernel):
    """MediaPipe's crop of an image through a matrix, with bilinear sampling. What lies outside the image is zero."""

    def prepare(self, node: Node) -> None:
        data = _check_operands(node, rank=4, takes_crop=True)
        require(min(data.shape[1:3]) > 0, f"the image is {data}, and has no pixels")
        width, height = _crop_size(node)
        node.output.resize((data.shape[0], height, width, data.shape[3]))

    def eval(self, node: Node) -> None:
        if node.output.size:
            rows, columns = np.indices(node.output.shape[1:3], np.float32)
            centres = np.stack([columns, rows], axis=-1) + 0.5
            for image, crop, output in zip(node.input(0).array, node.input(1).array, node.output.array, strict=True):
                output[...] = _sampled(image, _mapped(centres, crop) - 0.5)


def _sampled(image: Array, points: Array) -> Array:
    """The image at [height, width, 2] points, where pixel (x, y) is at exactly (x, y)."""
    last = np.array(image.shape[1::-1]) - 1
    is_inside = ((points >= 0) & (points <= last)).all(axis=-1, keepdims=True)
    fractions, wholes = np.modf(np.where(is_inside, points, 0))
    before = wholes.astype(np.intp)
    (left, top), (right, bottom) = np.moveaxis(before, -1, 0), np.moveaxis(np.minimum(before + 1, last), -1, 0)
    across, down = fractions[..., :1], fractions[..., 1:]
    upper, lower = (image[row, left] * (1 - across) + image[row, right] * across for row in (top, bottom))
    return np.where(is_inside, upper * (1 - down) + lower * down, 0)


@custom("TransformLandmarks")
class MapLandmarks(Kernel):
    """Maps landmarks from a crop back to the picture through the crop's matrix, for MediaPipe. Depths are kept."""

    def prepare(self, node: Node) -> None:
        data = _check_operands(node, rank=3, takes_crop=True)
        require(data.shape[2] in (2, 3), f"each landmark has {data.shape[2]} coordinates, and should have 2 or 3")
        node.output.resize(data.shape)

    def eval(self, node: Node) -> None:
        for landmarks, crop, output in zip(node.input(0).array, node.input(1).array, node.output.array, strict=True):
            output[:, :2], output[:, 2:] = _mapped(landmarks, crop), landmarks[:, 2:]
