"""Puts one NaN, infinity or huge value into a graph's input, and checks which outputs it spoils."""

import numpy as np

from support.traced_graphs import feed

BAD_VALUES = [np.nan, np.inf, -np.inf, 1e6, -3.4e38]
_TOLERANCE = 1e-4  # of the largest clean value, or of 1


def with_bad_value(graph, value, position=None):
    """Each round's inputs. One element of one float input is replaced in the first round."""
    rounds = [[tensor.rounds[k].copy() for tensor in graph.inputs] for k in range(graph.round_count)]
    floats = [array for array in rounds[0] if array.dtype == np.float32]
    chosen = graph.pick(floats) if position is None else floats[position]
    chosen.flat[graph.between(0, chosen.size - 1)] = value
    return rounds


def outputs_for(interpreter, rounds):
    return [array for inputs in rounds for array in feed(interpreter, inputs)]


def assert_spoils_no_more(graph, got, wanted, by_pixel=False):
    """An output is spoiled if the bad value changes it in `wanted`. All others must keep their clean values.

    `by_pixel` counts a pixel as spoiled if any of its channels is, as junk can saturate to the clean value by chance.
    """
    clean = [tensor.rounds[k] for k in range(graph.round_count) for tensor in graph.outputs]
    for ours, theirs, before in zip(got, wanted, clean, strict=True):
        if before.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours[theirs == before], before[theirs == before])
            continue
        tolerance = _TOLERANCE * np.abs(before[np.isfinite(before)]).max(initial=1)
        with np.errstate(all="ignore"):
            is_intact = np.abs(theirs - before) <= tolerance / 10
        is_intact = is_intact.all(axis=-1) if by_pixel else is_intact
        np.testing.assert_allclose(ours[is_intact], before[is_intact], rtol=0, atol=tolerance)
