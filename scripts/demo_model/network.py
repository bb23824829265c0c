"""The network in float32, with its gradients, and its training: 3x3 convolutions, a mean, and a dense layer."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from featherlite.schema import Array

CHANNELS, STRIDES = (3, 16, 24, 32, 40), (2, 2, 1, 2)
_BATCH, _LEARNING_RATE = 64, 4e-3


@dataclass
class Network:
    """Weights are [outputs, inputs], with a convolution's inputs in the order height, width, channel."""

    weights: list[Array]
    biases: list[Array]

    @classmethod
    def random(cls, rng: np.random.Generator, classes: int) -> "Network":
        shapes = [*((out, 9 * into) for into, out in pairwise(CHANNELS)), (classes, CHANNELS[-1])]
        weights = [rng.normal(0, (2 / shape[1]) ** 0.5, shape).astype(np.float32) for shape in shapes]
        return cls(weights, [np.zeros(shape[0], np.float32) for shape in shapes])

    def activations(self, inputs: Array) -> list[Array]:
        """The inputs, each convolution's output, their mean, and the logits."""
        found = [inputs]
        for weights, bias, stride in zip(self.weights, self.biases, STRIDES, strict=False):
            patches = _patches(found[-1], stride)
            sums = patches.reshape(-1, patches.shape[-1]) @ weights.T + bias
            found.append(np.maximum(sums, 0).reshape(*patches.shape[:-1], -1))
        mean = found[-1].mean(axis=(1, 2))
        return [*found, mean, mean @ self.weights[-1].T + self.biases[-1]]

    def gradients(self, inputs: Array, classes: Array) -> list[Array]:
        """Of the mean cross-entropy, for the weights and then the biases."""
        *maps, mean, logits = self.activations(inputs)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        slope = (odds / odds.sum(axis=1, keepdims=True) - np.eye(odds.shape[1], dtype=np.float32)[classes]) / len(odds)
        for_weights, for_biases = [slope.T @ mean], [slope.sum(axis=0)]
        slope = (slope @ self.weights[-1])[:, None, None] / maps[-1][0, ..., 0].size
        for k, stride in reversed(list(enumerate(STRIDES))):
            rows = (slope * (maps[k + 1] > 0)).reshape(-1, CHANNELS[k + 1])
            for_weights.insert(0, rows.T @ _patches(maps[k], stride).reshape(len(rows), -1))
            for_biases.insert(0, rows.sum(axis=0))
            if k:
                slope = _spread((rows @ self.weights[k]).reshape(*maps[k + 1].shape[:3], 3, 3, -1), stride)
        return [*for_weights, *for_biases]


def train(network: Network, next_batch: Callable[[int], tuple[Array, Array]], steps: int) -> None:
    """Adam, with a learning rate that falls to zero along a cosine."""
    parameters = [*network.weights, *network.biases]
    moments = [(np.zeros_like(values), np.zeros_like(values)) for values in parameters]
    for step in range(1, steps + 1):
        rate = _LEARNING_RATE * (1 + np.cos(np.pi * step / steps)) / 2 * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        gradients = network.gradients(*next_batch(_BATCH))
        for values, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            values -= float(rate) * mean / (np.sqrt(square) + 1e-8)


def _patches(maps: Array, stride: int) -> Array:
    """Each output position's 3x3 neighbourhood, under SAME padding of an even size."""
    padded = np.pad(maps, ((0, 0), (2 - stride, 1), (2 - stride, 1), (0, 0)))
    windows = np.moveaxis(sliding_window_view(padded, (3, 3), (1, 2))[:, ::stride, ::stride], 3, -1)
    return windows.reshape(*windows.shape[:3], -1)


def _spread(patches: Array, stride: int) -> Array:
    """The reverse of `_patches`: adds each neighbourhood back where it came from."""
    side, before = patches.shape[1] * stride, 2 - stride
    padded = np.zeros((len(patches), side + 2, side + 2, patches.shape[-1]), np.float32)
    for y, x in np.ndindex(3, 3):
        padded[:, y : y + side : stride, x : x + side : stride] += patches[:, :, :, y, x]
    return padded[:, before : before + side, before : before + side]
