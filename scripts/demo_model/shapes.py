"""Draws the training data: one shape on a plain ground, in any colours, size, place and angle, with noise."""

import numpy as np

from featherlite.schema import Array

LABELS = ("circle", "triangle", "square", "star", "cross", "crescent")
SIDE = 32


def draw_examples(rng: np.random.Generator, count: int) -> tuple[Array, Array]:
    """Pictures from 0 to 1 as [count, SIDE, SIDE, 3], and their classes."""
    classes = rng.integers(len(LABELS), size=count)
    pictures = np.empty((count, SIDE, SIDE, 3), np.float32)
    for picture, number in zip(pictures, classes, strict=True):
        ink, ground = rng.random((2, 3))
        while np.abs(ink - ground).max() < 0.35:
            ink = rng.random(3)
        radius = rng.uniform(0.5, 0.95)
        centre = complex(*rng.uniform(radius - 1, 1 - radius, 2))
        picture[...] = draw(LABELS[number], SIDE, centre, radius, rng.uniform(0, 2 * np.pi), ink, ground)
        picture += rng.normal(0, rng.uniform(0, 0.05), picture.shape)
    return pictures.clip(0, 1), classes


def draw(shape: str, side: int, centre: complex, radius: float, angle: float, ink: Array, ground: Array) -> Array:
    """The picture spans -1 to 1 both ways."""
    axis = (np.arange(side) + 0.5) * 2 / side - 1
    points = (axis + 1j * axis[:, None] - centre) / radius * np.exp(-1j * angle)
    cover = np.clip(0.5 - _distance(shape, points) * radius * side / 2, 0, 1)[..., None]  # a soft edge, one pixel wide
    return np.asarray(ground + cover * (ink - ground))


def _distance(shape: str, points: Array) -> Array:
    """About how far each point lies outside the shape, which fits the unit circle. It is negative inside."""
    match shape:
        case "circle":
            distance = np.abs(points) - 0.9
        case "triangle":
            distance = _folded(points, 3).real - 0.5
        case "square":
            distance = _folded(points, 4).real - 0.7
        case "star":
            distance = ((_folded(points, 5) - 1) * np.exp(-1.2j)).real
        case "cross":
            distance = np.maximum(_folded(points, 4).real - 0.95, _folded(points, 4).imag - 0.25)
        case _:
            distance = np.maximum(np.abs(points) - 0.95, 0.8 - np.abs(points - 0.5))
    return np.asarray(distance)


def _folded(points: Array, sides: int) -> Array:
    """Turns and mirrors every point into one half of one side's wedge."""
    wedge = 2 * np.pi / sides
    return np.asarray(np.abs(points) * np.exp(1j * np.abs((np.angle(points) + wedge / 2) % wedge - wedge / 2)))
