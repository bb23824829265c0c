"""Chooses the inputs of the firmware's self-test, so that a fault on the device changes the outputs.

A classifier gives the same saturated scores for almost any input, even if some of its layers are broken. So a seeded
hill climb changes the inputs until several invokes give outputs that are unsaturated and differ from one another.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...kernels import Node
from ...models.session import Port, Session, real_values
from ...models.settings import Settings
from ...schema import Array
from ..output.plain import explain
from ..profiling.costs import multiply_adds

if TYPE_CHECKING:
    from ...models.inputs import Input

_INPUT_BYTES = 16_384  # the flash that the inputs may take, unless the fewest invokes need more
_FEWEST_INVOKES, _MOST_INVOKES = 4, 8
_MOST_STATEFUL_INVOKES = 100  # a streaming model has to fill its state before all of its weights matter
_MOST_TRIALS, _MOST_TRIALS_WITHOUT_GAIN, _MOST_MULTIPLY_ADDS = 3000, 300, 3 * 10**10
_MOST_VALUES_ON_NUMPY = 100_000  # in all of a model's tensors
_STEEP_LOGITS = 1.5  # up to this size, a small change in a logit changes the score
_FLOAT_TOLERANCE = 1e-3  # as a share of the output's largest value
_DYNAMIC_RANGE_TOLERANCE = 0.05  # there, a last bit can move a quantized input by a whole step
_ROUNDING_NOISE = 1e-5  # this relative change in the inputs moves the outputs more than a device's rounding does
_NOISY_RUNS, _NOISE_MARGIN = 3, 2
_MOST_SILENT_WIDENING = 4  # of a tolerance


class Vector(NamedTuple):
    """The values of one input or output. The first axis counts the invokes."""

    position: int  # for interpreter.input() or interpreter.output()
    port: Port
    values: Array
    tolerance: float = 0


class SelfTest(NamedTuple):
    invokes: int
    inputs: list[Vector]
    outputs: list[Vector]


def make_self_test(main: Session, given: Sequence["Input"], settings: Settings | None = None) -> SelfTest | None:
    """The invokes run in sequence, from a fresh state. The first one takes the first frame of `given`, if any.

    Without `settings`, it takes those of `main`, with the rounding of TensorFlow Lite Micro.

    If the model cannot be tested, this warns and returns None. With `given`, that is an error instead.
    """
    try:
        return _make_self_test(main, given, settings or replace(main.settings, rounding="micro"))
    except (RuntimeError, ValueError) as error:
        if given:
            raise
        main.notes.warn(f"no self-test was written, as the model failed on generated inputs: {explain(error)}")
        return None


def _start_search(main: Session, given: Sequence["Input"], settings: Settings) -> "_Search":
    key = next((signature.key for signature in main.model.signatures if signature.subgraph == 0), None)
    session = Session(bytes(main.model.content or b""), replace(settings, signature=key))
    session.notes = main.notes
    if session.signature.subgraph != 0:
        raise ValueError("TensorFlow Lite Micro runs only a model's first subgraph, and that has no signature here")
    for port in (*session.inputs, *session.outputs):
        if port.tensor.dtype.hasobject:
            raise ValueError(f"a self-test cannot hold {port}, as TensorFlow Lite Micro has no such tensors")
    first = []
    if given:
        from ...models.predictor import Predictor  # the readers of all kinds of file are slow to import

        first = Predictor(session).first_values(given)
    for port, values in zip(session.inputs, first, strict=False):
        if values.shape != port.shape:
            raise ValueError(f"on a device input {port} is always {list(port.shape)}, and this is {list(values.shape)}")
    return _Search(session, first)


def _is_small(session: Session) -> bool:
    """Whether NumPy runs a few invokes sooner than LLVM loads and compiles. A loop could take any time."""
    values = sum(tensor.size for tensor in session.executor.tensors)
    return len(session.model.subgraphs) == 1 and values <= _MOST_VALUES_ON_NUMPY and not session.is_stateful


def _make_self_test(main: Session, given: Sequence["Input"], settings: Settings) -> SelfTest:
    search = None
    if settings.backend is None and not given and _is_small(main):
        search = _start_search(main, given, replace(settings, backend="reference"))
    if search is None or search.cost:  # a climb takes thousands of invokes, which repay compiling the model
        search = _start_search(main, given, settings)
    session, inputs = search.session, search.climb()
    outputs, _ = search.run(inputs)
    tolerances = usual = [
        _tolerance(session, port, values) for port, values in zip(session.outputs, outputs, strict=True)
    ]
    for noisy in _with_noise(session, inputs):
        with suppress(RuntimeError, ValueError):
            changes = map(_largest_change, outputs, search.run(noisy)[0])
            tolerances = [max(old, _NOISE_MARGIN * change) for old, change in zip(tolerances, changes, strict=True)]
    for port, tolerance, least in zip(session.outputs, tolerances, usual, strict=True):
        if tolerance > _MOST_SILENT_WIDENING * least:
            main.notes.warn(
                f"the model amplifies rounding errors, so the self-test lets output {port.name!r} differ by "
                f"up to {tolerance:.3g}. It will not find a fault that changes the output by less."
            )
    for k, port in enumerate(session.inputs):
        with suppress(RuntimeError, ValueError):  # if zeros cause an error, this input does matter
            faulty, _ = search.run([np.zeros_like(values) if j == k else values for j, values in enumerate(inputs)])
            pairs = zip(faulty, outputs, tolerances, strict=True)
            if inputs[k].size and all(np.allclose(a, b, 0, tolerance, equal_nan=True) for a, b, tolerance in pairs):
                main.notes.warn(f"the self-test found no values of {port.name!r} that matter. Give it a typical input.")
    positions = [k for k, tensor in enumerate(session.executor.inputs) if not tensor.is_constant]
    return SelfTest(
        search.invokes,
        [Vector(*each) for each in zip(positions, session.inputs, inputs, strict=True)],
        [Vector(k, *each) for k, each in enumerate(zip(session.outputs, outputs, tolerances, strict=True))],
    )


def _tolerance(session: Session, port: Port, values: Array) -> float:
    """Float arithmetic differs in its last bits between devices, which can also move a quantized result by a step."""
    nodes = [node for graph in session.runtime.executors for node in graph.nodes]
    if port.tensor.dtype.kind in "fc":
        share = _DYNAMIC_RANGE_TOLERANCE if any(map(_quantizes_its_input, nodes)) else _FLOAT_TOLERANCE
        return share * float(np.abs(values[np.isfinite(values)]).max(initial=0))
    has_floats = any(tensor.type == "float32" for node in nodes for tensor in node.outputs)
    return float(has_floats and port.quantization is not None)


def _quantizes_its_input(node: Node) -> bool:
    has_floats = any(tensor.type == "float32" and not tensor.is_constant for tensor in node.inputs)
    return has_floats and any(tensor.is_constant and tensor.quantization for tensor in node.inputs)


def _with_noise(session: Session, inputs: Sequence[Array]) -> Iterator[list[Array]]:
    """Inputs that differ as a device's float arithmetic might. They show how much the model amplifies that.

    A last bit can move a quantized value by a step, and later layers can make many steps of it. There are no such
    inputs if the model quantizes before it computes anything, as a device then gets the same integers.
    """
    nodes = session.executor.nodes
    quantizers = [k for k, node in enumerate(nodes) if node.op == "QUANTIZE" and node.inputs[0].type == "float32"]
    inexact = [
        node
        for node in nodes[: max(quantizers, default=len(nodes))]
        if node.op not in ("DEQUANTIZE", "RESHAPE") and any(tensor.type == "float32" for tensor in node.outputs)
    ]
    quantizes_sums, rng = bool(quantizers) and any(map(multiply_adds, inexact)), np.random.default_rng(0)

    def moved(values: Array) -> Array:
        if values.dtype.kind in "fc":
            return np.asarray(values * (1 + _ROUNDING_NOISE * rng.choice([-1, 1], values.shape)), values.dtype)
        if quantizes_sums and values.dtype.kind in "iu" and values.itemsize <= 2:  # one value in each invoke, by a step
            values = values.copy()
            rows = values.reshape(len(values), -1)
            rows[np.arange(len(rows)), rng.integers(rows.shape[1], size=len(rows))] ^= 1
        return values

    for _ in range(_NOISY_RUNS if inexact else 0):
        yield [moved(values) if values.size else values for values in inputs]


def _largest_change(before: Array, after: Array) -> float:
    if before.dtype.kind == "b":  # with any tolerance, all bools would pass
        return 0
    with np.errstate(invalid="ignore"):
        changes = np.abs(after.astype(np.result_type(after, np.float64)) - before)
    return float(changes[np.isfinite(changes)].max(initial=0))


class _Search:
    """It starts from random inputs, and `cost` is theirs."""

    def __init__(self, session: Session, first: Sequence[Array]) -> None:
        self.session, self._first, self._rng = session, first, np.random.default_rng(0)
        size = sum(int(np.prod(port.shape)) * port.tensor.dtype.itemsize for port in session.inputs)
        most = _MOST_STATEFUL_INVOKES if session.is_stateful else _MOST_INVOKES
        self.invokes = min(max(_INPUT_BYTES // max(size, 1), _FEWEST_INVOKES), most)
        origins = (session.origin(port.tensor)[0] for port in session.outputs)
        self._saturating_nodes = [node for node in origins if node and node.op in ("LOGISTIC", "SOFTMAX", "TANH")]
        session.feed(first or [np.zeros(port.shape, port.tensor.dtype) for port in session.inputs])
        session.executor.keep(node.inputs[0].index for node in self._saturating_nodes)
        best = [
            self._noise(k, (self.invokes, *port.shape)).astype(port.tensor.dtype)
            for k, port in enumerate(session.inputs)
        ]
        for values, frame in zip(best, first, strict=False):
            values[0] = frame
        try:
            self.cost = self.run(best)[1]
        except (RuntimeError, ValueError):  # the model takes only some values, so start from those that were given
            if not first:
                raise
            best = [np.stack([frame] * self.invokes) for frame in first]
            self.cost = self.run(best)[1]
        self._start = best

    def climb(self) -> list[Array]:
        best, lowest = self._start, self.cost
        work = self.invokes * sum(map(multiply_adds, self.session.executor.nodes)) + 100 * sum(v.size for v in best)
        last_gain = 0
        for trial in range(min(_MOST_TRIALS, _MOST_MULTIPLY_ADDS // max(work, 1))):
            if not lowest or trial - last_gain > _MOST_TRIALS_WITHOUT_GAIN:
                break
            changed = [self._mutated(k, values) for k, values in enumerate(best)]
            with suppress(RuntimeError, ValueError):
                if (cost := self.run(changed)[1]) <= lowest:
                    best, lowest, last_gain = changed, cost, trial if cost < lowest else last_gain
        return best

    def run(self, inputs: Sequence[Array]) -> tuple[list[Array], float]:
        """The outputs, and a cost that is 0 once enough invokes give different and unsaturated outputs."""
        self.session.runtime.reset_variables()
        results, saturations = [], []
        for invoke in range(self.invokes):
            results.append(self.session.run([values[invoke, ...] for values in inputs]))
            saturations.append(self._saturation())
        # Only the later half of a stateful run counts, since the state is still partly empty before that.
        start = self.invokes // 2 if self.session.is_stateful else bool(self._first)
        chosen = sorted(range(start, self.invokes), key=saturations.__getitem__)[:_MOST_INVOKES]
        outputs = [np.stack(each) for each in zip(*results, strict=True)]
        repeats = sum(len(chosen) - len({values[k].tobytes() for k in chosen}) for values in outputs)
        return outputs, sum(saturations[k] for k in chosen) + repeats / len(chosen)

    def _saturation(self) -> float:
        """How far the logits of the last invoke are from the steep part of their function."""
        total = 0.0
        for node in self._saturating_nodes:
            tensor = self.session.executor.tensors[node.inputs[0].index]
            logits = np.atleast_1d(real_values(tensor, tensor.array))
            if node.op == "SOFTMAX":
                logits = np.diff(np.sort(logits)[..., -2:])  # the lead of the best class
            total += max(float(np.abs(logits[np.isfinite(logits)]).min(initial=1e6)) - _STEEP_LOGITS, 0)
        return total

    def _mutated(self, k: int, values: Array) -> Array:
        """A copy in which one random block has moved towards a constant, or towards noise."""
        rng, changed = self._rng, values.copy()
        spans = (
            np.sort(rng.integers(0, max(size, 1), 2)) if rng.random() < 0.7 else (0, size) for size in values.shape
        )
        block = changed[tuple(slice(start, end + 1) for start, end in spans)]
        target = self._noise(k, block.shape if rng.random() < 0.2 else ())
        if values.dtype.kind == "f" and not self._first:  # the model may expect pixels of up to 255
            target = target * 256 ** rng.random()
        share = rng.random() ** 2 if values.dtype.kind != "b" else 1
        mixed = (1 - share) * block + share * target
        block[...] = np.rint(mixed) if values.dtype.kind in "iu" else mixed
        if self._first:
            changed[0] = values[0]
        return changed

    def _noise(self, k: int, shape: tuple[int, ...]) -> Array:
        """Random values for input `k`, over the whole range of an 8-bit or 16-bit integer type.

        Other types may hold indices, so their values stay within the range of 0, 1 and the values that the user gave.
        """
        dtype = self.session.inputs[k].tensor.dtype
        if dtype.kind in "iu" and dtype.itemsize <= 2:
            return np.asarray(self._rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape))
        known = np.append(self._first[k].real if self._first else [], [0, 1])
        known = known[np.isfinite(known)]
        noise = np.asarray(self._rng.uniform(known.min(), known.max(), shape))
        return noise if dtype.kind in "fc" else np.rint(noise)
