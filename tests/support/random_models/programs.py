"""Seeded random programs: nested loops, branches and calls, with variables, updates, and checks that can fail.

Every value is an image of one shape or a count, so any can stand in for any other of its kind. That gives the swaps,
aliases and late reads which the passes must get right. Floats hold whole numbers, so all answers are exact.
"""

from dataclasses import replace

import numpy as np

from support.builder import constant, spec
from support.native_runs import offering, with_tasks_reversed
from support.programs import COUNT, assert_one_native_call, assert_runs_alike, ints, native_interpreter, program

_SHAPES = [(1, 1, 1, 1), (1, 1, 1, 5), (1, 3, 3, 3), (1, 4, 4, 8), (2, 5, 5, 2), (1, 40, 40, 8)]
_WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
_DEEPEST = 3


class _Scope:
    """The values of one graph, and the steps that add to them."""

    def __init__(self, maker, g, values, depth):
        self.function, self.g, self.values, self.depth = maker, g, list(values), depth
        self.rng, self.pick, self.shape = maker.rng, maker.pick, maker.image.shape

    def some(self, like):
        found = [value for value in self.values if self.g.like(value).shape == like.shape]
        if not found or self.rng.random() < 0.04:
            return self.g.add(self.function.constant(like))
        return found[-min(int(self.rng.geometric(0.45)), len(found))]

    def image(self):
        return self.some(self.function.image)

    def kind(self):
        return self.pick([self.function.image, self.function.image, COUNT])

    def below(self, limit):
        return self.g.apply("FLOOR_MOD", self.some(COUNT), ints(limit))

    def part(self, axis, start, size):
        begin, sizes = [0] * 4, list(self.shape)
        begin[axis], sizes[axis] = start, size
        return self.g.op(
            "SLICE", self.image(), ints(*begin), ints(*sizes), out=replace(self.function.image, shape=tuple(sizes))
        )

    def grow(self, count):
        steps = [self.arithmetic] * 3 + [self.move, self.shift, self.update, self.window, self.reduce, self.check]
        steps += [self.read, self.read, self.assign, self.assign]
        steps += [self.loop, self.loop, self.branch, self.call] * (self.depth < _DEEPEST)
        for _ in range(count):
            self.values += self.pick(steps)()
        return self

    def arithmetic(self):
        kind = self.kind()
        return [self.g.apply(self.pick(["ADD", "ADD", "SUB", "MAXIMUM"]), self.some(kind), self.some(kind))]

    def move(self):
        op, argument = self.pick([("TRANSPOSE", (0, 2, 1, 3)), ("REVERSE_V2", (1,)), ("RESHAPE", self.shape)])
        return [self.g.apply(op, self.image(), ints(*argument))]

    def shift(self):
        """As a streaming model's state does."""
        size = self.shape[axis := self.pick([1, 3])]
        if size == 1:
            return []
        cut = int(self.rng.integers(1, size))
        parts = self.part(axis, cut, size - cut), self.part(axis, 0, cut)
        return [self.g.op("CONCATENATION", *parts, out=self.function.image, axis=axis)]

    def update(self):
        axis = self.pick([1, 1, 2, 3])
        patch = self.part(axis, 0, self.pick([1, -(-self.shape[axis] // 2)]))
        corner = self.g.op("MUL", self.below(4), np.eye(4, dtype=np.int32)[axis], out=spec("int32", 4))
        return [self.g.apply("DYNAMIC_UPDATE_SLICE", self.image(), patch, corner)]

    def window(self):
        type, channels, taps = self.function.image.type, self.shape[3], self.pick([1, 3])
        if type == "int32":
            return []
        if self.rng.random() < 0.25:
            return [self.g.apply("MAX_POOL_2D", self.image(), filter_height=3, filter_width=3, **_WINDOW)]
        op, units = self.pick([("CONV_2D", channels), ("DEPTHWISE_CONV_2D", 1)])
        values = self.rng.integers(-2, 3, (units, taps, taps, channels)).astype(type)
        x = self.image() if type == "int8" else self.g.apply("FLOOR", self.g.apply("RELU6", self.image()))
        return [self.g.apply(op, x, constant(values, scale=0.125 if type == "int8" else None), **_WINDOW)]

    def reduce(self):
        axes = self.pick([(1, 2), (3,)])
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        largest = self.g.op(
            "REDUCE_MAX", self.image(), ints(*axes), out=replace(self.function.image, shape=shape), keep_dims=True
        )
        return [self.g.apply("SUB", self.image(), largest)]

    def check(self):
        """Now and then, it divides by zero or picks a row that is not there."""
        count = self.g.apply("ADD", self.some(COUNT), self.g.read("n", COUNT))  # a constant would fail in allocate
        digit = self.g.apply("FLOOR_MOD", count, ints(9))
        if self.rng.random() < 0.5:
            return [self.g.apply("FLOOR_DIV", self.some(COUNT), self.g.apply("SUB", digit, ints(7)))]
        rows = self.rng.permutation(self.shape[1]).astype(np.int32)
        beyond = self.g.apply("FLOOR_DIV", digit, ints(8))
        return [self.g.apply("GATHER", self.image(), self.g.op("ADD", rows, beyond, out="int32"), axis=1)]

    def read(self):
        name = self.pick(list(self.function.variables))
        return [self.g.read(name, self.function.variables[name])]

    def assign(self):
        name = self.pick(list(self.function.variables))
        self.g.assign(name, self.some(self.function.variables[name]))
        return []

    def _kinds(self):
        return [self.kind() for _ in range(self.pick([1, 2, 3, 4]))]

    def _inner(self, g, values, most_steps=5):
        return _Scope(self.function, g, values, self.depth + 1).grow(self.pick(range(most_steps + 1)))

    def _function(self, results):
        return lambda g, *values: list(map(self._inner(g, values).some, results))

    def call(self):
        return self.g.call(self._function(self._kinds()), *map(self.some, self._kinds()))

    def branch(self):
        function, arguments = self._function(self._kinds()), list(map(self.some, self._kinds()))
        if self.rng.random() < 0.3:
            return self.g.case(self.below(4), [function] * 3, *arguments)
        return self.g.branch(self.g.less(self.below(2), ints(1)), function, function, *arguments)

    def loop(self):
        kinds = self._kinds()

        def test(g, turn, limit, *values):
            self._inner(g, (turn, *values), most_steps=self.pick([0, 0, 2]))
            return [g.less(turn, limit)]

        def body(g, turn, limit, *values):
            following = g.apply("ADD", turn, ints(1))
            return [following, limit, *map(self._inner(g, (turn, *values)).some, kinds)]

        return self.g.loop(test, body, ints(0), self.pick([self.below(4), ints(3)]), *map(self.some, kinds))


class RandomProgram:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        type = self.pick(["int8", "int32", "float32"])
        self.image = spec(type, *self.pick(_SHAPES), scale=0.5 if type == "int8" else None, zero=-3)
        self.variables = {"a": self.image, "b": self.image, "n": COUNT}
        inputs = [self.image, COUNT, self.image, COUNT]
        self.content = program(self._main, *inputs)
        self.rounds = [list(map(self._values, inputs)) for _ in range(4)]

    def pick(self, choices):
        return choices[int(self.rng.integers(len(choices)))]

    def constant(self, like):
        return replace(constant(self._values(like)), quantization=like.quantization)

    def _values(self, like):
        return self.rng.integers(-20, 21, like.shape).astype(like.type)

    def _initialize(self, g):
        for name, like in self.variables.items():
            g.assign(name, self.constant(like))

    def _main(self, g, *inputs):
        g.once(self._initialize)
        scope = _Scope(self, g, inputs, depth=0).grow(self.pick(range(3, 12)))
        return list(dict.fromkeys(scope.some(scope.kind()) for _ in range(3)))


def check_program(program, thread_counts=(1,), target=None):
    for threads in thread_counts:
        with with_tasks_reversed(threads > 2), offering(*filter(None, [target])):
            native = native_interpreter(program.content, threads)
            assert_one_native_call(native)
            assert_runs_alike(native, program.rounds)
