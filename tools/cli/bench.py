"""`featherlite bench`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

from ..commands.bench import Benchmark, bench
from ..profiling.language import LanguageBench
from ..profiling.node_times import NodeTime
from ..profiling.timing import Latency
from .options import AsJson, Inputs, Model, with_settings
from .parser import Option
from .terminal import counted, milliseconds, progress_bar, say, show_json, show_notes, size, table

_SLOWEST_SHOWN = 5


@with_settings()
def command(
    model: Model,
    inputs: Inputs = None,
    runs: Annotated[int, Option(help="How many runs to time.")] = 50,
    warmups: Annotated[int, Option(help="How many runs to make first.")] = 10,
    litert: Annotated[bool, Option(help="Time LiteRT too, if it is installed.")] = True,
    prompt: Annotated[int | None, Option(help="How many tokens a language model's prompt has. Default: 128.")] = None,
    every_node: Annotated[bool, Option("--all", help="List every node, not only the slowest.")] = False,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Measure load time, latency, memory, and the time of each op."""
    with progress_bar("timing") as progress:
        counts: dict[str, Any] = {"runs": runs, "warmups": warmups, "prompt": prompt}
        result = bench(model, *inputs or (), litert=litert, progress=progress, **counts, **settings)
    if as_json:
        show_json(result)
        return
    if result.language:
        _show_rates(result, result.language)
    else:
        _show_latency(result)
    say()
    _show_memory(result)
    say()
    if result.language:
        _show_prefill_ops(result.language)
        say("decode:", "bold")
    _show_ops([*result.nodes, *result.called_nodes])
    say()
    _show_nodes(result, every_node)
    show_notes(result)


def _show_latency(result: Benchmark) -> None:
    def row(name: str, load_ms: float, latency: Latency) -> tuple[str, ...]:
        times = load_ms, latency.min_ms, latency.p50_ms, latency.p90_ms, latency.p99_ms, latency.mean_ms
        return name, *map(milliseconds, times)

    rows = [row("featherlite", result.load_ms, result.latency)]
    if peer := result.litert:
        rows.append(row(f"LiteRT {peer.version}", peer.load_ms, peer.latency))
    title = f"{counted(result.latency.runs, 'run')}, {counted(result.threads, 'thread')}"
    table(rows, "<>>>>>>", header=(title, "load", "min", "p50", "p90", "p99", "mean"))
    if peer:
        ratio = peer.latency.p50_ms / result.latency.p50_ms
        say(f"At the median, featherlite is {max(ratio, 1 / ratio):.2f} times as {'fast' if ratio >= 1 else 'slow'}.")


def _show_rates(result: Benchmark, rates: LanguageBench) -> None:
    prefill = f"{milliseconds(rates.prefill_ms)} for {counted(rates.prompt_tokens, 'token')}"
    decode = f"{milliseconds(result.latency.p50_ms)} a token, the median of {result.latency.runs}"
    rows = [
        ("load", milliseconds(result.load_ms), f"on {counted(result.threads, 'thread')}"),
        ("prefill", f"{rates.prefill_tokens_per_second:.1f} tokens/s", prefill),
        ("decode", f"{rates.decode_tokens_per_second:.1f} tokens/s", decode),
    ]
    table(rows, "<><")


def _show_prefill_ops(rates: LanguageBench) -> None:
    if rates.prefill_signature:
        say(f"{rates.prefill_signature}:", "bold")
        _show_ops(rates.prefill_nodes)
        say()


def _show_memory(result: Benchmark) -> None:
    weights, arena, rest = map(size, (result.weight_bytes, result.arena_bytes, result.io_bytes))
    packed = f"{size(result.packed_bytes)} of packed weights, " if result.packed_bytes else ""
    say(f"memory: {weights} of weights, {packed}{arena} of arena, {rest} of inputs, outputs and state")
    if rates := result.language:
        peak = f"; the process peaked at {size(rates.peak_memory_bytes)}" if rates.peak_memory_bytes else ""
        say(f"of that, the cache takes {size(rates.cache_bytes)} when it is full{peak}")


def _show_ops(nodes: list[NodeTime]) -> None:
    """Each node counts with its own time only, so that a body's is not counted again under its caller."""
    times = defaultdict[tuple[str, str], list[float]](list)
    for node in nodes:
        times[node.part_of or node.op, node.backend].append(node.own_ms)
    total = sum(node.own_ms for node in nodes) or 1
    rows = [
        (*key, len(each), milliseconds(sum(each)), f"{sum(each) / total:.1%}")
        for key, each in sorted(times.items(), key=lambda item: -sum(item[1]))
    ]
    table(rows, "<<>>>", header=("op", "back end", "count", "time", "share"))


def _show_nodes(result: Benchmark, every_node: bool) -> None:
    def row(node: NodeTime, ms: float, depth: int = 0) -> tuple[object, ...]:
        is_called = node.subgraph != result.nodes[0].subgraph
        number = f"{node.subgraph}:{node.node}" if is_called else node.node
        op = f"{node.op} ({node.part_of})" if node.part_of else node.op
        return number, "  " * depth + op, list(node.shape), node.backend, milliseconds(ms), _rate(node)

    if every_node:
        rows = [row(node, node.ms, depth) for node, depth in _under_callers(result)]
    else:
        slowest = sorted([*result.nodes, *result.called_nodes], key=lambda node: -node.own_ms)[:_SLOWEST_SHOWN]
        rows = [row(node, node.own_ms) for node in slowest]
    table(rows, "><<<>>", header=("node", "op", "output", "back end", "time", "GMAC/s"))


def _under_callers(result: Benchmark) -> Iterator[tuple[NodeTime, int]]:
    """Every node once, with its depth. A called graph's nodes follow the first node that calls it."""
    unlisted = defaultdict[int, list[NodeTime]](list)
    for node in result.called_nodes:
        unlisted[node.subgraph].append(node)

    def walk(nodes: list[NodeTime], depth: int) -> Iterator[tuple[NodeTime, int]]:
        for node in nodes:
            yield node, depth
            for subgraph in node.calls:
                yield from walk(unlisted.pop(subgraph, []), depth + 1)

    return walk(result.nodes, depth=0)


def _rate(node: NodeTime) -> str:
    """Not known for a node that repeats, as its turns are not counted."""
    return f"{node.multiply_adds / node.ms / 1e6:.1f}" if node.multiply_adds and node.ms and not node.repeats else ""
