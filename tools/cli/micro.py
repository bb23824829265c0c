"""What `featherlite inspect --target micro` adds."""

from ..micro.arena import Arena
from ..micro.fit import MicroFit, setup_lines
from .terminal import say, table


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
    say(f"With CMSIS-NN, allow {fit.cmsis_nn_bytes} bytes, or {fit.helium_bytes} on a core with Helium.")
    say("These sizes are calculated, not measured. Other vendors' kernels, such as ESP-NN, need more.", "dim")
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
