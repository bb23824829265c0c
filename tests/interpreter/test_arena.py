from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from featherlite.delegates import Block
from featherlite.interpreter.arena import plan_arena
from support.tiny_graphs import chain, ready

lifetimes = st.tuples(st.integers(0, 60), st.integers(0, 40) | st.integers(1000, 1100))
blocks = st.builds(lambda size, life: Block(size, life[0], sum(life)), st.integers(0, 1000), lifetimes)


@given(st.lists(blocks, min_size=10, max_size=60))
def test_blocks_alive_together_never_overlap(requests):
    offsets, total = plan_arena(requests)
    placed = list(zip(offsets, requests, strict=True))
    assert all(offset % 64 == 0 and offset + block.size <= total for offset, block in placed)
    for (i, a), (j, b) in combinations(placed, 2):
        if a.first <= b.last and b.first <= a.last:
            assert max(i, j) >= min(i + a.size, j + b.size)


def test_a_crowd_is_stacked_with_no_overlap_and_no_waste():
    offsets, total = plan_arena([Block(64, k, 1500) for k in range(1500)])
    assert (sorted(offsets), total) == (list(range(0, 96_000, 64)), 96_000)


def test_a_gap_is_reused():
    assert plan_arena([Block(256, 0, 1), Block(128, 1, 2), Block(64, 2, 3)]) == ([0, 256, 0], 384)


def test_a_long_chain_needs_two_blocks():
    assert ready(chain(50))._main.executor.arena_size == 128
