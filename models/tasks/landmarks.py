"""Keypoints that a model gives as coordinates: MoveNet's poses, and MediaPipe's landmarks."""

import math
from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ...system.caching import cached_property
from ..inputs.pictures import Letterbox, View
from ..session import Port
from .answers import Keypoint, Landmark
from .calibration import sigmoid
from .drawing import Canvas
from .skeletons import BLAZE_POSE, COCO, HAND, Skeleton
from .task import Task, locate, rounded

_POINTS_AND_BOX = 3 * len(COCO.joints) + 5
_CONTOUR, _IRIS = 71, 5
_EYE = Skeleton((*(f"contour {k}" for k in range(_CONTOUR)), "iris centre", *(f"iris {k}" for k in range(1, _IRIS))))
# A model is known by the sizes of its outputs: the points and, for most, a score that says if the thing is there.
_KINDS: dict[tuple[int, ...], tuple[str, Skeleton]] = {
    (1404, 1, 160, 142, 142, 10, 10): ("face with attention", Skeleton.numbered(478)),
    (1404, 1): ("face", Skeleton.numbered(468)),
    (1434, 1): ("face", Skeleton.numbered(478)),
    (63, 1): ("hand", HAND),
    (195, 1): ("body", BLAZE_POSE),
    (3 * _CONTOUR, 3 * _IRIS): ("eye", _EYE),
}
# The face mesh with attention looks again at the lips and at each eye. These are the points that each look replaces.
_LIPS = """
    61 146 91 181 84 17 314 405 321 375 291 185 40 39 37 0 267 269 270 409 78 95 88 178 87 14 317 402 318 324 308 191 80
    81 82 13 312 311 310 415 76 77 90 180 85 16 315 404 320 307 306 184 74 73 72 11 302 303 304 408 62 96 89 179 86 15
    316 403 319 325 292 183 42 41 38 12 268 271 272 407"""
_EYES = (
    """
    33 7 163 144 145 153 154 155 133 246 161 160 159 158 157 173 130 25 110 24 23 22 26 112 243 247 30 29 27 28 56 190
    226 31 228 229 230 231 232 233 244 113 225 224 223 222 221 189 35 124 46 53 52 65 143 111 117 118 119 120 121 128
    245 156 70 63 105 66 107 55 193""",
    """
    263 249 390 373 374 380 381 382 362 466 388 387 386 385 384 398 359 255 339 254 253 252 256 341 463 467 260 259 257
    258 286 414 446 261 448 449 450 451 452 453 464 342 445 444 443 442 441 413 265 353 276 283 282 295 372 340 346 347
    348 349 350 357 465 383 300 293 334 296 336 285 417""",
)
_LID_POINTS = 16  # an eye's first, whose mean depth its iris takes


class Poses(Task):
    """MoveNet gives y, x and a score for each joint. With several people, each also has a box and a score."""

    name, usual_resize, preset = "pose", "letterbox", "raw"
    has_classes = False

    def is_evident(self) -> bool:
        shape = self.outputs[0].shape if len(self.outputs) == 1 and self.layout else ()
        return shape[-2:] == (len(COCO.joints), 3) or shape == (1, 6, _POINTS_AND_BOX)

    def decode(self, values: Sequence[Array], view: View | None) -> list[Keypoint]:
        shape = values[0].shape if values else ()
        if shape[-1:] == (_POINTS_AND_BOX,):
            rows = values[0].reshape(-1, _POINTS_AND_BOX)
            people = rows[rows[:, -1] >= self.threshold, : 3 * len(COCO.joints)]
        elif shape[-2:] == (len(COCO.joints), 3):
            people = values[0]
        else:
            raise self.misfit("a first output of [1, 1, 17, 3] or [1, 6, 56]")
        return [
            Keypoint(person, joint, rounded(score), *locate(view, x, y))
            for person, points in enumerate(people.reshape(-1, len(COCO.joints), 3))
            for joint, (y, x, score) in zip(COCO.joints, points, strict=True)
            if score >= self.threshold
        ]

    def draw(self, canvas: Canvas, found: Sequence[Keypoint], values: Sequence[Array], view: View) -> None:
        COCO.draw_people(canvas, found)


class Landmarks(Task):
    """These models take a crop around one face, eye, hand or body. A point is x, y and z in the input's pixels.

    The points of a body also have logits for being visible and for being in the frame.
    """

    name, usual_resize, preset = "landmarks", "letterbox", "unit"
    usual_threshold, letterbox = 0.5, Letterbox(level=0)
    has_classes = False

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        sizes = [math.prod(port.shape) for port in self.outputs] if self.layout else []
        return next((needed for needed in _KINDS if set(needed) <= set(sizes)), ())

    def is_evident(self) -> bool:
        return bool(self._sizes)

    def decode(self, values: Sequence[Array], view: View | None) -> list[Landmark]:
        if not self._sizes:
            raise self.misfit("the outputs of one of MediaPipe's face, iris, hand or pose landmark models")
        (kind, skeleton), (width, height) = _KINDS[self._sizes], self.input_size(view)
        self.session.notes.assume(f"the picture is cropped to one upright {kind.split()[0]}, as such models need")
        named = sorted(zip(self.outputs, values, strict=True), key=lambda pair: _place(pair[0]))
        by_size: dict[int, list[Array]] = {}
        for _, array in named:
            by_size.setdefault(array.size, []).append(array.ravel().astype(float))
        presence = by_size.get(1, [np.ones(1)])[0]
        flag = next((port for port, array in named if array.size == 1), None)
        presence = sigmoid(presence) if flag and self.session.last_op(flag) != "LOGISTIC" else presence
        if not presence[0] >= self.threshold:
            return []
        if kind == "face with attention":
            points = _refined_mesh(by_size[1404][0], lips=by_size[160][0], eyes=by_size[142], irises=by_size[10])
        else:
            points = np.concatenate([by_size[size][0] for size in self._sizes if size > 1])
        points = points.reshape(-1, 5 if kind == "body" else 3)[: len(skeleton.joints)]
        scores = sigmoid(points[:, 3]) if kind == "body" else presence.repeat(len(points))
        depths = np.round(points[:, 2] / width * (view.width if view else 1), 1 if view else 4)
        return [
            Landmark(0, joint, rounded(score), *locate(view, x / width, y / height), float(z))
            for joint, score, (x, y), z in zip(skeleton.joints, scores, points[:, :2], depths, strict=True)
            if score >= self.threshold
        ]

    def draw(self, canvas: Canvas, found: Sequence[Landmark], values: Sequence[Array], view: View) -> None:
        _KINDS[self._sizes][1].draw_people(canvas, found)


def _refined_mesh(mesh: Array, lips: Array, eyes: Sequence[Array], irises: Sequence[Array]) -> Array:
    """478 rows of x, y and z: the mesh, and then each iris. `eyes` and `irises` have the left one first."""
    points, added = mesh.reshape(-1, 3).copy(), []
    points[np.array(_LIPS.split(), int), :2] = lips.reshape(-1, 2)
    for numbers, eye, iris in zip(np.array([text.split() for text in _EYES], int), eyes, irises, strict=True):
        points[numbers, :2] = eye.reshape(-1, 2)
        added.append(np.insert(iris.reshape(-1, 2), 2, points[numbers[:_LID_POINTS], 2].mean(), axis=1))
    return np.vstack([points, *added])


def _place(port: Port) -> tuple[bool, str]:
    """Converters number the outputs in MediaPipe's order, where "world" points, in metres, follow those in pixels."""
    return "world" in f"{port.name} {port.tensor.name}".lower(), port.tensor.name
