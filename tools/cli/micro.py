"""What `featherlite inspect --target micro` adds."""

from ..micro.arena import Arena
from ..micro.fit import MicroFit, setup_lines
from .terminal import say, table

_HOW_IT_IS_KNOWN = (
    "These follow TensorFlow Lite Micro's allocator, and were not measured for this model. The method is checked\n"
    "against its Python package (64-bit) and an emulated ARM build (32-bit), both with the reference kernels.\n"
    "Vendors' kernels, such as CMSIS-NN and ESP-NN, add scratch: read arena_used_bytes() on the device."
)


def show_micro(fit: MicroFit) -> None:
    say()
    verdict = "refuses it" if not fit.runs else "runs it, and gets it wrong" if fit.hazards else "runs it"
    say(f"TensorFlow Lite Micro {verdict}.", "bold")
    for obstacle in (*fit.obstacles, *fit.hazards):
        say(f"  {obstacle}")
    if not (fit.host and fit.device):
        return
    say()
    _show_arenas(fit.device, fit.host)
    say()
    for line in setup_lines(fit):
        say(line)


def _show_arenas(device: Arena, host: Arena) -> None:
    parts = {
        "planned tensors": "tensors",
        "scratch": "scratch",
        "persistent data": "persistent",
        "only while allocating": "start_up",
        "total": "total",
    }
    rows = [(title, getattr(device, name), getattr(host, name)) for title, name in parts.items()]
    table((row for row in rows if any(row[1:])), "<>>", header=("arena, in bytes", "32-bit device", "64-bit host"))
    if device.peak_op:
        say(f"It peaks at node {device.peak_node} ({device.peak_op}).")
    for line in _HOW_IT_IS_KNOWN.splitlines():
        say(line, "dim")
