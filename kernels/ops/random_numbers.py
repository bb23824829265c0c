"""RANDOM_UNIFORM, RANDOM_STANDARD_NORMAL, MULTINOMIAL and STABLEHLO_RNG_BIT_GENERATOR."""

import numpy as np
import numpy.random  # Imported early, because a process that is forked during a lazy import would hang.

from ...schema import Array
from ..arithmetic.counter_random import normal32, philox, threefry, uniform32, uniform64
from ..checks import INDICES, known_int, known_ints, require, require_rank, require_type
from ..node import Kernel, Node
from ..registry import builtin


class _Seeded(Kernel):
    """Each node has its own random sequence, which `reset_all_variables` restarts. Seeds of 0 mean a random seed."""

    stateful = True

    def draw(self, node: Node, words: int, blocks_used: int | None = None) -> Array:
        """At least this many words, in whole blocks of four."""
        resources, blocks = node.context.resources, -(-words // 4)
        seeds = np.array([node.options.seed, node.options.seed2]).astype(np.int32)  # LiteRT keeps 32 bits of each
        name = "random", node.subgraph, node.output.index  # plain values, so that a copy goes on with the same stream
        if name not in resources:
            resources[name] = (*(seeds if any(seeds) else np.random.default_rng().integers(2**63, size=2)), 0)
        key, stream, position = map(int, resources[name])
        resources[name] = key, stream, position + (blocks if blocks_used is None else blocks_used)
        return philox(key, stream, position, blocks)


@builtin("RANDOM_UNIFORM")
class RandomUniform(_Seeded):
    """Draws uniform floats from [0, 1). With the same seeds, the values equal LiteRT's."""

    distribution = staticmethod(uniform32)

    def prepare(self, node: Node) -> None:
        require_type(node.output, ["float32"], "the output")
        node.output.resize(known_ints(node.expect_inputs(1)[0], "the shape"))

    def eval(self, node: Node) -> None:
        out = node.output.array.reshape(-1)
        out[:] = self.distribution(self.draw(node, out.size))[: out.size]


@builtin("RANDOM_STANDARD_NORMAL")
class RandomNormal(RandomUniform):
    """Draws normal floats with mean 0 and standard deviation 1. With the same seeds, the values equal LiteRT's."""

    distribution = staticmethod(normal32)


@builtin("MULTINOMIAL")
class Multinomial(_Seeded):
    """Draws class numbers for each row of logits. A logit that is not finite is never drawn."""

    def prepare(self, node: Node) -> None:
        logits, count = node.expect_inputs(2)
        require_type(logits, ["float32"], "the table of logits")
        require_rank(logits, 2, "the table of logits")
        require(logits.shape[1], "it has no classes to draw from")
        require_type(node.output, INDICES, "the output")
        node.output.resize((logits.shape[0], known_int(count, "the number of samples")))

    def eval(self, node: Node) -> None:
        logits, out = node.inputs[0].array.astype(np.float64), node.output.array
        logits[~np.isfinite(logits)] = -np.inf
        totals = np.nan_to_num(np.exp(logits - logits.max(axis=1, keepdims=True))).cumsum(axis=1)
        batch, count = out.shape
        reserved = 512 * batch * (count + -count % 4)  # as TensorFlow sets aside for each call
        draws = uniform64(self.draw(node, 2 * out.size, reserved))[: out.size].reshape(out.shape) * totals[:, -1:]
        for row in range(batch):
            out[row] = np.searchsorted(totals[row], draws[row], side="right")


@builtin("STABLEHLO_RNG_BIT_GENERATOR")
class RngBitGenerator(Kernel):
    """Turns a generator's state into random integers and its next state, with Philox or Threefry."""

    def prepare(self, node: Node) -> None:
        (state,), (next_state, bits) = node.expect_inputs(1), node.expect_outputs(2)
        self.is_threefry = node.options.algorithm == "THREEFRY"
        for tensor in (state, next_state):
            require_type(tensor, ["uint64"], "the state")
        sizes = (2,) if self.is_threefry else (2, 3)
        require(state.rank == 1 and state.size in sizes, f"the state is {state}, and should have {sizes[-1]} values")
        require_type(bits, ("int32", "int64", "uint32", "uint64"), "the output")
        next_state.resize(state.shape)

    def eval(self, node: Node) -> None:
        state, (next_state, bits) = node.inputs[0].array.tolist(), node.outputs
        key, start, out = state[0], state[1], bits.array.reshape(-1).view(np.uint32)
        blocks = -(-out.size // (2 if self.is_threefry else 4))
        stream = state[2] if len(state) == 3 else key
        out[:] = (threefry(key, start, blocks) if self.is_threefry else philox(key, stream, start, blocks))[: out.size]
        next_state.array[...] = np.array([key, (start + blocks) % 2**64, *state[2:]], np.uint64)
