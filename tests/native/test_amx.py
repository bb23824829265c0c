"""AMX's kernel: on the real instructions if the CPU has them, and emulated on any."""

import pytest

from featherlite.delegates.native.microkernels import tiles
from featherlite.delegates.native.microkernels.amx_dense import AmxSpec
from featherlite.delegates.native.targets import LEVELS
from support.assembly import kernels_of
from support.guard_pages import guarding
from support.large_layers import projection, steady_graph
from support.marks import thorough
from support.native_runs import RUNNABLE, check
from support.random_models.kernel_graphs import SUBJECTS, deep_byte_products, random_kernel_graph
from support.random_models.weights import Form
from support.traced_graphs import quantization

_LEVELS = [level for level in RUNNABLE.values() if level.amx]
on_each_level = pytest.mark.parametrize("level", _LEVELS, ids=lambda level: level.name)

# The input's type, the weights', rows, depth and units; and what the launch must be like.
_PRODUCTS = {
    "cut between small tiles": ("int8", "int8", 101, 2048, 100, lambda each: each.split.size == tiles.BIG_TILES),
    "a last step that is not whole": ("int8", "int8", 50, 4095, 100, lambda each: each.spec.runs.length % 4),
    "offset weights, fetched": ("uint8", "uint8", 13, 2048, 150, lambda each: each.spec.blocking.blocks_outside),
    "offset weights, cached": ("uint8", "uint8", 37, 256, 75, lambda each: not each.spec.blocking.blocks_outside),
    "a workspace for each thread": ("float32", "int4", 35, 2048, 300, lambda each: each.workspace),
}


def _product(type, weights, rows, depth, units):
    g, form = steady_graph(), Form(weights, has_zero_points=weights == "uint8")
    x = g.input([g.values(type, (rows, depth))], None if type == "float32" else quantization(0.01, 3))
    return g.returning(projection(g, x, form, units))


@on_each_level
@pytest.mark.parametrize("turn", [1, 2, *thorough(range(3, 7))])
def test_random_layers(level, turn):
    check(random_kernel_graph(turn * len(SUBJECTS) + SUBJECTS.index(deep_byte_products)), (1, 3), level)


@on_each_level
@pytest.mark.parametrize("name", _PRODUCTS)
def test_large_products_are_right_and_stay_inside_their_buffers(level, name):
    *sizes, is_as_wanted = _PRODUCTS[name]
    graph = _product(*sizes)
    graph.expected[name] = lambda launch, _: isinstance(launch.spec, AmxSpec) and is_as_wanted(launch)
    for side in ("start", "end"):
        with guarding(side):
            check(graph, thread_counts=(1, 3), target=level)


def test_one_kernel_serves_any_number_of_rows():
    graphs = (_product("int8", "int8", rows, 2048, 150) for rows in (7, 16, 41))
    kernels = [spec for graph in graphs for spec in kernels_of(graph, LEVELS["amx"]) if isinstance(spec, AmxSpec)]
    assert len(kernels) == 3
    assert len(set(kernels)) == 1
