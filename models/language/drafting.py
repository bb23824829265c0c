"""Guesses the next tokens from earlier in the text, so that one step can check several of them."""

from array import array
from typing import NamedTuple

_MATCH_LENGTHS = (16, 10, 6, 4, 3)  # in tokens, longest first


class Draft(NamedTuple):
    tokens: list[int]
    match_length: int  # how many of the text's last tokens were found earlier; the more, the likelier it is right


def propose(tokens: list[int], most: int) -> Draft:
    """What followed the text's last few tokens when they came before."""
    packed = array("i", tokens)
    text, size = packed.tobytes(), packed.itemsize
    for length in _MATCH_LENGTHS:
        found = text.rfind(text[-length * size :], 0, -size) if len(tokens) > length else -1
        if found >= 0 and found % size == 0:
            earlier = tokens[found // size + length :][:most]
            return Draft((earlier * most)[:most], length)  # a match near the end means that the text repeats
    return Draft([], 0)
