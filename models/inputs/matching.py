"""Decides which input each file is for, and which inputs are state that the model hands back."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import TypeVar

from ..session import Port
from .pictures import layout_of

_T = TypeVar("_T")
_SOUNDS_LIKE_STATE = re.compile("state|lstm|rnn|gru|hidden|cache|memory", re.IGNORECASE)


def find_input(name: str, inputs: Sequence[Port]) -> Port | None:
    """By its name in the signature, its tensor's name, or its position."""
    by_position = {str(position): port for position, port in enumerate(inputs)}
    return (by_position | {port.tensor.name: port for port in inputs} | {port.name: port for port in inputs}).get(name)


def pair_state(candidates: Sequence[Port], outputs: Sequence[Port]) -> dict[Port, Port]:
    """For each input, an output of the same shape and type, if one is free. Some output must remain as the answer."""

    def likeness(port: Port, output: Port) -> tuple[bool, float]:
        return bool(_SOUNDS_LIKE_STATE.search(output.name)), SequenceMatcher(None, port.name, output.name).ratio()

    pairs: dict[Port, Port] = {}
    for port in reversed(candidates):  # state comes last, in the same order on both sides
        free = [output for output in reversed(outputs) if output not in pairs.values()]
        twins = [output for output in free if (output.shape, output.tensor.type) == (port.shape, port.tensor.type)]
        if twins and len(free) > 1:
            is_named = _SOUNDS_LIKE_STATE.search(port.name)
            pairs[port] = max(twins, key=lambda output: likeness(port, output)) if is_named else twins[0]
    return dict(reversed(pairs.items()))


def likely_state(inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[Port, Port]:
    """The state pairs of a model that is fed through its main input only."""
    return pair_state(sorted(inputs, key=lambda port: bool(_SOUNDS_LIKE_STATE.search(port.name)))[1:], outputs)


def deal(
    sources: Sequence[_T], free: Sequence[Port], state: Sequence[Port], are_pictures: bool
) -> dict[Port, list[_T]]:
    """Unnamed sources go one to an input. Any more are dealt round again, as further frames."""
    takers = [port for port in free if layout_of(port)] if are_pictures else []
    takers = takers or list(free)
    if are_pictures or len(sources) != len(takers):
        takers = [port for port in takers if port not in state] or takers
    if not takers:
        raise ValueError("every input is given by name, so the other files have nowhere to go")
    if len(sources) > len(takers) and len(sources) % len(takers):
        names = ", ".join(repr(port.name) for port in takers)
        raise ValueError(f"{len(sources)} files cannot be shared between the inputs {names}. Give each as NAME=FILE.")
    return {port: list(sources[k :: len(takers)]) for k, port in enumerate(takers[: len(sources)])}
