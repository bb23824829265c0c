"""`featherlite devices`."""

from ...delegates import opencl_devices
from .options import AsJson
from .terminal import show_json, size, table


def command(as_json: AsJson = False) -> None:
    """List the OpenCL devices. `--backend opencl` takes the first."""
    devices = {f"opencl:{number}": device for number, device in enumerate(opencl_devices())}
    if as_json:
        show_json(
            [
                {
                    "backend": backend,
                    "kind": d.kind,
                    "name": d.name,
                    "memory_bytes": d.traits.memory,
                    "driver": d.driver,
                }
                for backend, d in devices.items()
            ]
        )
        return
    rows = [(backend, d.kind, d.name, size(d.traits.memory), d.driver) for backend, d in devices.items()]
    table(rows, "<<<><", header=("backend", "kind", "name", "memory", "driver"))
