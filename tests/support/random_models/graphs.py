"""Seeded random graphs of many ops, with awkward shapes."""

from contextlib import contextmanager
from copy import copy

import numpy as np

from support.oracle import random_values
from support.random_models import attention_layers, call_layers, compute_layers, move_layers, sequence_layers
from support.traced_graphs import Traced, TracedGraph, Unsuitable, constant, need, quantization

_LAYERS = compute_layers.LAYERS | move_layers.LAYERS | call_layers.LAYERS | sequence_layers.LAYERS
_LAYERS |= attention_layers.LAYERS
_TRUNK = compute_layers.TRUNK | move_layers.TRUNK | dict.fromkeys(call_layers.LAYERS, 1)
_DEEPEST = 2
_EXTREMES = {
    "float32": [np.nan, np.inf, -np.inf, 0, -0.0, 3.4e38, -3.4e38, 2**31, -(2**31), 0.5, -1.5],
    "int32": [0, 1, -1, 2**31 - 1, -(2**31), 2**30],
    "int64": [0, 1, -1, 2**63 - 1, -(2**63), 2**31, -(2**32)],
    "int16": [0, 2**15 - 1, -(2**15)],
}


class RandomGraph(TracedGraph):
    """A traced graph with the dice that layers use."""

    most_elements = 200_000
    has_all_inputs = False

    def __init__(self, seed):
        self.rng, self.depth = np.random.default_rng(seed), 0
        varies, self.is_extreme = self.chance(0.25), self.chance(0.15)
        super().__init__(4 if varies else 2, varies, self.pick(["auto", "auto", "litert", "litert", "micro", "legacy"]))
        self.is_trunk = self.chance(0.35)

    def computed(self, shape, low=-1, high=1):
        """A new float input."""
        return self.input([self.rng.uniform(low, high, shape).astype(np.float32) for _ in range(self.round_count)])

    def callee(self, arguments):
        """A new graph with the same dice, whose inputs have these tensors' values."""
        need(self.depth < _DEEPEST)
        callee = copy(self)
        callee.has_all_inputs = False
        TracedGraph.__init__(callee, self.round_count, self.shapes_vary, self.rounding)
        for argument in arguments:
            callee.input(argument.rounds, argument.quantization).is_exact = argument.is_exact
        callee.depth += 1
        callee.has_all_inputs = True
        return callee

    def input(self, rounds, quantization=None):
        need(not self.has_all_inputs)
        return super().input(rounds, quantization)

    def grow(self, count):
        """Adds layers until it has this many ops."""
        layers, last = _TRUNK if self.is_trunk else _LAYERS, self.tensors[-1]
        # A called graph with an LSTM has state of its own, so it is not inlined.
        menu = [
            layer for layer, n in layers.items() for _ in range(n) if not self.depth or layer != compute_layers.lstm
        ]
        while len(self.steps) < count:
            with self.attempt():
                last = self.pick(menu)(self, last if self.chance(0.75) else self.recent())
        return self

    @contextmanager
    def attempt(self):
        """If an op inside proves unsuitable, all that was added inside is taken away again."""
        lists, expected = (self.inputs, self.tensors, self.steps), dict(self.expected)
        lengths = list(map(len, lists))
        try:
            with np.errstate(all="ignore"):
                yield
        except Unsuitable:
            self.expected = expected
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]

    def some_results(self):
        """Most of those that nothing reads, and a few others."""
        read = {tensor for _, reads, _, _ in self.steps for tensor in reads}
        written = [tensor for _, _, writes, _ in self.steps for tensor in writes if not tensor.is_inner]
        return [t for t in written if t is written[-1] or self.chance(0.1 if t in read else 0.9)]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, choices):
        return choices[self.between(0, len(choices) - 1)]

    def channels(self):
        return self.pick([self.between(1, 5), self.between(1, 20), self.between(1, 70), 8 * self.between(1, 8)])

    def scales(self, type, scale):
        """Quantization near this scale, or now and then far from it."""
        if type not in ("int8", "uint8", "int16"):
            return None
        if self.is_extreme and self.chance(0.3):
            scale *= 2.0 ** self.between(-34, 34)
        scale = min(max(scale, 1e-18), 1e18)
        if type == "int16":
            return quantization(scale * self.rng.uniform(0.7, 1.5))
        lowest, factor = np.iinfo(type).min, self.pick([*[self.rng.uniform(0.7, 1.5)] * 12, 1, 1, 0.01, 30])
        zero_point = lowest + self.pick([0, 128, self.between(0, 255), self.between(100, 156), self.between(100, 156)])
        return quantization(float(f"{scale * factor:.2g}"), zero_point)

    def rescaled(self, x, factor=1):
        """The type and quantization for a result about this many times as large as x."""
        return x.type, self.scales(x.type, x.scale * factor) if x.quantization else None

    def values(self, type, shape):
        """An extreme graph has NaN, infinities and the ends of the type among them."""
        values = random_values(self.rng, type, shape)
        if self.is_extreme and type in _EXTREMES:
            picks = self.rng.choice(np.array(_EXTREMES[type], type), shape)
            return np.where(self.rng.random(shape) < self.pick([0.01, 0.5]), picks, values)
        return np.asarray(values)

    def operand(self, type, shapes, scales):
        """A new constant or input, with one shape for each round."""
        if len(set(shapes)) == 1 and (self.chance(0.6) or self.has_all_inputs):
            return constant(self.values(type, shapes[0]), scales)
        return self.input([self.values(type, shape) for shape in shapes], scales)

    def recent(self, accepts=lambda tensor: True) -> Traced | None:
        found = [tensor for tensor in self.tensors if tensor.type != "complex64" and not tensor.is_inner]
        found = list(filter(accepts, found))
        return found[-min(int(self.rng.geometric(0.55)), len(found))] if found else None


def _first_shapes(graph, is_large):
    if is_large and graph.chance(0.3):
        shape = [graph.pick([1, 1, 2]), graph.between(4, 30), graph.between(3, 20), graph.between(16, 40)]
    elif is_large:
        shape = [graph.pick([1, 1, 1, 2, 3]), graph.between(17, 70), graph.between(9, 50), graph.between(1, 24)]
    elif graph.chance(0.2):  # one line, as audio has
        shape = [graph.pick([1, 1, 2]), *[1, graph.between(2, 90)][:: graph.pick([1, -1])], graph.channels()]
    elif graph.chance(0.7):
        shape = [graph.pick([1, 1, 2, 3]), graph.between(1, 14), graph.between(1, 19), graph.channels()]
    else:
        shape = [graph.between(1, 7) for _ in range(graph.pick([0, 1, 1, 2, 2, 2, 4]))] + [graph.channels()]
    shapes = [tuple(shape)] * graph.round_count
    if graph.shapes_vary:
        shapes[1:3] = [(*(graph.between(max(n // 3, 1), n + 2) for n in shape[:-1]), shape[-1]) for _ in range(2)]
    return shapes


def random_graph(seed, most_ops=12):
    """A third are trunks of windows on large images, which the planner cuts into bands and rings."""
    graph = RandomGraph(seed)
    type = graph.pick(["float32"] * 6 + ["int8"] * 7 + ["uint8"] * 3 + ["int16"] * 3 + ["int32", "int64"])
    values = [graph.values(type, shape) for shape in _first_shapes(graph, graph.is_trunk)]
    graph.input(values, graph.scales(type, 1e-4 if type == "int16" else 0.03))
    graph.grow(graph.between(2, most_ops))
    return graph.returning(*graph.some_results())
