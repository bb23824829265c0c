"""Writes the page that lists every stock op: `python scripts/op_table.py [PATH]`."""

import argparse
import re
from pathlib import Path

from featherlite.kernels import Kernel
from featherlite.kernels.registry import STOCK
from featherlite.schema import BUILTIN_OPS

_INTRODUCTION = """\
# Ops

featherlite has kernels for {builtins} builtin ops and {customs} custom ops. A signature that needs any other op
cannot run, and the error lists all the missing ops. [Adding an op](adding-an-op.md) shows how to supply a kernel.

This page is generated from the kernels' docstrings by `python scripts/op_table.py`.
"""


def op_table() -> str:
    """The whole page, in Markdown."""
    builtins = {name: kernel for (name, is_custom), kernel in STOCK.items() if not is_custom}
    customs = {name: kernel for (name, is_custom), kernel in STOCK.items() if is_custom}
    missing = sorted(set(BUILTIN_OPS) - set(builtins))
    sections = [
        _INTRODUCTION.format(builtins=len(builtins), customs=len(customs)),
        _table("Builtin ops", builtins),
        _table("Custom ops", customs),
        "## Builtin ops with no kernel\n\n" + "".join(f"- `{name}`\n" for name in missing),
    ]
    return "\n".join(sections)


def _table(title: str, kernels: dict[str, type[Kernel]]) -> str:
    rows = "".join(f"| `{name}` | {_summary(name, kernels[name])} |\n" for name in sorted(kernels, key=str.lower))
    return f"## {title}\n\n| op | what it does |\n|---|---|\n{rows}"


def _summary(name: str, kernel: type[Kernel]) -> str:
    """The first paragraph of the docstring, with what Markdown would read as markup escaped."""
    if not kernel.__doc__:
        raise ValueError(f"the kernel of {name} needs a one-line docstring")
    pieces = " ".join(kernel.__doc__.split("\n\n")[0].split()).split("`")
    pieces[::2] = [re.sub(r"[*<]", r"\\\g<0>", prose) for prose in pieces[::2]]
    return "`".join(pieces).replace("|", r"\|")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Writes the page that lists every stock op.")
    parser.add_argument("path", nargs="?", type=Path, default=Path("docs/ops.md"), help="default: %(default)s")
    path = parser.parse_args(arguments).path
    try:
        path.write_text(op_table(), encoding="utf-8", newline="\n")
    except OSError as error:
        parser.error(f"cannot write {path} ({error.strerror}). Run this in the checkout's top folder, or give a path.")


if __name__ == "__main__":
    main()
