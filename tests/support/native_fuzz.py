"""Compares native code with the reference on random graphs. From tests/: `python -m support.native_fuzz --help`."""

import argparse
import faulthandler
import os
import sys
import traceback
from contextlib import nullcontext
from itertools import product

from support.guard_pages import guarding
from support.native_runs import (
    RUNNABLE,
    check,
    check_on_opencl,
    int16_attention_wherever_possible,
    winograd_wherever_possible,
)
from support.random_models.encoders import random_encoder, random_sliced_graph
from support.random_models.graphs import random_graph
from support.random_models.kernel_graphs import SUBJECTS, random_kernel_graph
from support.random_models.programs import RandomProgram, check_program

_KINDS = {"graph": random_graph, "kernel": random_kernel_graph, "program": RandomProgram}
_KINDS |= {"encoder": random_encoder, "sliced": random_sliced_graph}
_SUBJECTS = [subject.__name__ for subject in SUBJECTS]
_GUARD_HELP = "where guard pages go; only with none do blocks of scratch share memory, which tests their lifetimes"


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:1000", help="FIRST:STOP")
    parser.add_argument("--kinds", choices=_KINDS, nargs="+", default=list(_KINDS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--level", choices=RUNNABLE, nargs="+", default=[None], help="by default, an interpreter's own")
    parser.add_argument("--guard", choices=["start", "end", "none"], nargs="+", default=["none"], help=_GUARD_HELP)
    parser.add_argument("--edges", action="store_true", help="also run the graphs of edge cases")
    parser.add_argument("--winograd", action="store_true", help="use Winograd's method even where it does not pay")
    parser.add_argument("--int16", action="store_true", help="use int16 in attention wherever the kernel can run")
    parser.add_argument("--subjects", choices=_SUBJECTS, nargs="+", default=_SUBJECTS, help="of the kind 'kernel'")
    parser.add_argument("--opencl", action="store_true", help="check the OpenCL back end instead, on all but programs")
    parser.add_argument("--verbose", action="store_true", help="name each graph first, to find one that crashes")
    return parser.parse_args()


def _cases(arguments):
    """Each one's name, and its graph or program."""
    if arguments.edges:
        from support.edge_graphs import EDGE_GRAPHS

        yield from ((name, build()) for name, build in EDGE_GRAPHS.items())
    kinds = [kind for kind in arguments.kinds if not (arguments.opencl and kind == "program")]
    for seed in range(*map(int, arguments.seeds.split(":"))):
        wanted = (kind for kind in kinds if kind != "kernel" or _SUBJECTS[seed % len(SUBJECTS)] in arguments.subjects)
        yield from ((f"{kind} {seed}", _KINDS[kind](seed)) for kind in wanted)


def _check(case, arguments):
    if arguments.opencl:
        return check_on_opencl(case)
    check_case = check_program if isinstance(case, RandomProgram) else check
    for level, side in product(arguments.level, arguments.guard):
        try:
            with nullcontext() if side == "none" else guarding(side):
                check_case(case, arguments.threads, RUNNABLE.get(level))
        except Exception as error:
            error.add_note(f"at the level {level or 'of this CPU'}, with guards at: {side}")
            raise


def main():
    faulthandler.enable()
    os.environ["FEATHERLITE_VERIFY"] = "1"
    arguments, count, failed = _arguments(), 0, []
    for name, case in _cases(arguments):
        count += 1
        if arguments.verbose:
            print(name, flush=True)
        try:
            with (
                winograd_wherever_possible() if arguments.winograd else nullcontext(),
                int16_attention_wherever_possible() if arguments.int16 else nullcontext(),
            ):
                _check(case, arguments)
        except Exception:
            print(f"{name} FAILED\n{traceback.format_exc(limit=-4)}", flush=True)
            failed.append(name)
    print(f"{count} graphs, {len(failed)} failed", *failed, sep=", ")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
