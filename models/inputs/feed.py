"""Lines up the blocks of all a model's inputs, so that each run has a frame for every input."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from ..session import Port, Session
from .blocks import BLOCK_BYTES, Block
from .fitting import random_values, split_frames, to_stored
from .pictures import Still
from .reading import Reader
from .sources import Source

Blocks = Mapping[Port, Block]
"""The same number of frames for each input that is fed. The inputs that are state are not among them."""
Progress = Callable[[int, int], None]

_MOST_MERGED_FRAMES = 8
_MOST_HELD_PIXELS = 1 << 24  # of the pictures that one block was made from


def main_block(blocks: Blocks) -> Block:
    """The block that the answers are about."""
    found = list(blocks.values()) or [Block(np.empty(1), ["no input"])]
    return next((block for block in found if block.views), found[0])


def random_blocks(session: Session, ports: Sequence[Port]) -> Blocks:
    rng = np.random.default_rng(0)
    if ports:
        session.notes.assume("no input was given, so the model runs on seeded random data")
    return {port: Block(random_values(port, rng)[None], ["random data"]) for port in ports}


def read_blocks(reader: Reader, sources: Sequence[Source], progress: Progress | None) -> Iterator[Block]:
    """The frames of all of one input's sources."""
    done, latest, held = 0, list[Still](), list[Block]()
    try:
        for position, source in enumerate(sources, 1):
            before = done
            for block in reader.blocks(source, latest):
                done += len(block)
                total = max(done, before + block.file_frames) + len(sources) - position  # one for each further file
                if progress and total > 1:
                    progress(done, total)
                if held and _form(block) != _form(held[0]):
                    yield _merged(held)
                held.append(block)
                pixels = sum(view.size[0] * view.size[1] for each in held for view in each.views)
                is_full = len(held) == _MOST_MERGED_FRAMES or len(held) * block.values.nbytes >= BLOCK_BYTES
                if is_full or pixels >= _MOST_HELD_PIXELS or len(block) > 1 or block.row_sources:
                    yield _merged(held)
    except ValueError:
        if held:
            yield _merged(held)  # the files before a bad one still get their answers
        raise
    if held:
        yield _merged(held)


def _form(block: Block) -> tuple[object, ...]:
    return block.values.shape, block.rate, len(block.views), bool(block.row_sources)


def _merged(held: list[Block]) -> Block:
    """Empties `held`. Pictures come one at a time, and several together take less Python and can share threads."""
    group, held[:] = held.copy(), []
    if len(group) == 1:
        return group[0]
    values, views = np.concatenate([each.values for each in group]), [view for each in group for view in each.views]
    return replace(group[0], values=values, sources=[each.sources[0] for each in group], views=views, keeps_alive=group)


def lined_up(streams: Mapping[Port, Iterator[Block]]) -> Iterator[Blocks]:
    """An input that has a single frame, such as a style, keeps it for all the frames of the others."""
    if len(streams) == 1:
        [(port, stream)] = streams.items()
        yield from ({port: block} for block in stream)
        return
    heads = {port: list(islice(stream, 2)) for port, stream in streams.items()}
    single = {port: head[0] for port, head in heads.items() if sum(map(len, head)) == 1}
    moving = {port: chain(heads.pop(port), stream) for port, stream in streams.items() if port not in single}
    if not moving:
        yield single
    waiting: dict[Port, Block] = {}
    while moving:
        waiting = {port: block for port, stream in moving.items() if (block := waiting.get(port) or next(stream, None))}
        if len(waiting) < len(moving):
            if waiting:
                raise ValueError(f"input {next(iter(waiting)).name!r} has more frames than the other inputs")
            return
        count = min(map(len, waiting.values()))
        kept = {port: block.repeated(count) for port, block in single.items()}
        yield {port: block[:count] for port, block in waiting.items()} | kept
        waiting = {port: block[count:] for port, block in waiting.items()}


def with_rate(blocks: Blocks, port: Port, session: Session) -> Blocks:
    """Adds the input that takes the rate of the sound."""
    sound = next((block for block in blocks.values() if block.rate), None)
    if sound is None:
        raise ValueError(f"nothing was given for input {port}. Add {port.name}=VALUE.")
    session.notes.assume(f"input {port.name!r} is the sample rate, and gets {sound.rate}")
    rate = to_stored(split_frames(np.array(sound.rate), port, session.notes), port)
    return {**blocks, port: Block(rate, ["sample rate"]).repeated(len(sound))}
