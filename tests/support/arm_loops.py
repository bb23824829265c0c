"""How busy the inner loops keep an Arm CPU's multipliers, by llvm-mca. From tests/: `python -m support.arm_loops`."""

import re
import subprocess

from featherlite.delegates.native.targets import LEVELS
from support.assembly import assembly, inner_loops, kernels_of, vector_spills
from support.large_layers import LARGE_LAYERS

CPUS = {"neon": "cortex-a72", "neon-dot": "neoverse-n1", "neon-i8mm": "neoverse-n2"}
_PRODUCT = re.compile(r"^\s+(?:fmla|smlal2?|[us]+dot|[us]+mmla)\s.*$", re.MULTILINE)
_TURNS = 100


def product_loops(graph, level):
    texts = (assembly(spec, LEVELS[level], CPUS[level]) for spec in kernels_of(graph, LEVELS[level]))
    return [body for text in texts for body in inner_loops(text) if _PRODUCT.search(body)]


def _cycles(lines, cpu):
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={_TURNS}"]
    report = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / _TURNS


def _share(body, cpu):
    """The time that the products would take by themselves, over that of the whole loop."""
    without_branch = body.splitlines()[:-1]
    return _cycles(_PRODUCT.findall(body), cpu) / _cycles(without_branch, cpu)


def main():
    """Products of one row are left out, since memory bounds those."""
    print("| layer |", " | ".join(CPUS.values()), "|")
    for name, build in LARGE_LAYERS.items():
        cells = []
        for level, cpu in CPUS.items():
            body = max(product_loops(build(rows=48), level), key=lambda each: len(_PRODUCT.findall(each)))
            cells.append(f"{_share(body, cpu):.0%}" + (" (spills)" if vector_spills(body) else ""))
        print("|", name, "|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
