"""Two conversions of one network, such as a float model and its quantized form."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...kernels import Node, Tensor
from ...models.inputs import Input
from ...models.inputs.feed import Blocks
from ...models.inputs.fitting import converted
from ...models.predictor import Predictor
from ...models.session import Session
from ...schema import Array

ROUNDING_NOISE = 1e-5  # the most that rounding leaves in a tensor that should be zero


def leader_first(left: Session, right: Session) -> tuple[Session, Session]:
    """Orders the pair as (leader, follower). The leader reads the input files, and the follower gets the same numbers.

    A model with a quantized input leads, because its quantization tells what range the network expects.
    """
    if [port.shape for port in left.inputs] != [port.shape for port in right.inputs]:
        ours, theirs = (", ".join(map(str, session.inputs)) for session in (left, right))
        raise ValueError(f"the two models take different inputs: {ours}, and {theirs}")
    leader, follower = sorted((left, right), key=lambda session: not any(port.quantization for port in session.inputs))
    return leader, follower


def run_pair(left: Session, right: Session, inputs: Sequence[Input]) -> dict[Session, list[Array]]:
    """Runs both models on the same real numbers, and returns the stored values that each was given."""
    leader, follower = leader_first(left, right)
    leader.notes = follower.notes = left.notes
    values = Predictor(leader).first_values(inputs)
    fed = {leader: values, follower: converted_for(follower, leader, values)}
    for session, stored in fed.items():
        session.run(stored)
    return fed


def converted_for(follower: Session, leader: Session, values: Sequence[Array]) -> list[Array]:
    return list(map(converted, values, leader.inputs, follower.inputs))


def blocks_for(follower: Session, leader: Session, blocks: Blocks) -> Blocks:
    """The frames that the leader read, as the follower's inputs store them."""
    pairs = ((ours, theirs) for ours, theirs in zip(leader.inputs, follower.inputs, strict=True) if ours in blocks)
    return {
        theirs: replace(blocks[ours], values=converted(blocks[ours].values, ours, theirs)) for ours, theirs in pairs
    }


def match_tensors(left: Session, right: Session) -> dict[Tensor, Tensor]:
    """Pairs the tensors of two models.

    Outputs are paired by name or position. Other tensors are paired by name if their op and shape agree too, and
    otherwise by lining up the two op lists.
    """
    from difflib import SequenceMatcher

    ours, theirs = _computed(left), _computed(right)
    lined_up = SequenceMatcher(None, [*ours.values()], [*theirs.values()], autojunk=False).get_matching_blocks()
    our_tensors, their_tensors = list(ours), list(theirs)
    pairs = {our_tensors[a + k]: their_tensors[b + k] for a, b, length in lined_up for k in range(length)}
    named = {(tensor.name, kind): tensor for tensor, kind in theirs.items() if tensor.name}
    pairs |= {tensor: named[tensor.name, kind] for tensor, kind in ours.items() if (tensor.name, kind) in named}
    by_name = {port.name: port for port in right.outputs}
    for port, placed in zip(left.outputs, right.outputs, strict=False):
        match = by_name.get(port.name, placed).tensor
        if math.prod(port.tensor.shape) == match.size:
            pairs[port.tensor] = match
    return pairs


def running_nodes(session: Session) -> list[Node]:
    """The nodes that run in each invoke, which leaves out those that were folded into constants."""
    return [node for node, _ in session.executor.backends()]


def _computed(session: Session) -> dict[Tensor, tuple[object, ...]]:
    """Each tensor with what identifies it: its op, its shape, and the shapes that the op reads."""
    return {
        tensor: (node.op, slot, tensor.shape, *(source.shape for source in node.inputs[:2]))
        for node in running_nodes(session)
        for slot, tensor in enumerate(node.outputs)
    }
