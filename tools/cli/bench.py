"""`featherlite bench`."""

from collections import Counter
from typing import Annotated, Any

from typer import Option

from ..benchmark import Benchmark, NodeTime, bench
from ..timing import Latency
from .options import AsJson, Inputs, Model, with_settings
from .terminal import counted, milliseconds, progress_bar, say, show_json, show_notes, size, table

_SLOWEST_SHOWN = 5


@with_settings()
def command(
    model: Model,
    inputs: Inputs = None,
    runs: Annotated[int, Option(help="How many runs to time.")] = 50,
    warmups: Annotated[int, Option(help="How many runs to make first.")] = 10,
    litert: Annotated[bool, Option(help="Time LiteRT too, if it is installed.")] = True,
    every_node: Annotated[bool, Option("--all", help="List every node, not only the slowest.")] = False,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Measure load time, latency, memory, and the time of each op."""
    with progress_bar("timing") as progress:
        result = bench(model, *inputs or (), runs=runs, warmups=warmups, litert=litert, progress=progress, **settings)
    if as_json:
        show_json(result)
        return
    _show_latency(result)
    say()
    weights, arena, rest = map(size, (result.weight_bytes, result.arena_bytes, result.io_bytes))
    say(f"memory: {weights} of weights, {arena} of arena, {rest} of inputs, outputs and state")
    say()
    _show_ops(result.nodes)
    say()
    nodes = result.nodes if every_node else sorted(result.nodes, key=lambda node: -node.ms)[:_SLOWEST_SHOWN]
    rows = [(node.node, node.op, list(node.shape), node.backend, milliseconds(node.ms), _rate(node)) for node in nodes]
    table(rows, "><<<>>", header=("node", "op", "output", "back end", "time", "GMAC/s"))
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


def _show_ops(nodes: list[NodeTime]) -> None:
    counts = Counter((node.op, node.backend) for node in nodes)
    times = {key: sum(node.ms for node in nodes if (node.op, node.backend) == key) for key in counts}
    total = sum(times.values()) or 1
    rows = [
        (*key, counts[key], milliseconds(ms), f"{ms / total:.1%}")
        for key, ms in sorted(times.items(), key=lambda item: -item[1])
    ]
    table(rows, "<<>>>", header=("op", "back end", "count", "time", "share"))


def _rate(node: NodeTime) -> str:
    return f"{node.multiply_adds / node.ms / 1e6:.1f}" if node.multiply_adds and node.ms else ""
