"""Compares native code with the reference on random graphs. From tests/: `python -m support.native_fuzz --help`."""

import argparse
import faulthandler
import os
import sys
import traceback
from contextlib import nullcontext
from functools import partial

from support.guard_pages import guarding
from support.native_runs import RUNNABLE, check
from support.random_graphs import random_graph
from support.random_programs import RandomProgram, check_program

_KINDS = {"graph": (random_graph, check), "program": (RandomProgram, check_program)}
_GUARD_HELP = "where guard pages go; only with none do blocks of scratch share memory, which tests their lifetimes"


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:1000", help="FIRST:STOP")
    parser.add_argument("--kinds", choices=_KINDS, nargs="+", default=list(_KINDS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--level", choices=RUNNABLE, help="by default, the one that an interpreter would choose")
    parser.add_argument("--guard", choices=["start", "end", "none"], nargs="+", default=["none"], help=_GUARD_HELP)
    parser.add_argument("--edges", action="store_true", help="also run the graphs of edge cases")
    parser.add_argument("--verbose", action="store_true", help="name each graph first, to find one that crashes")
    return parser.parse_args()


def _cases(arguments):
    """Each one's name, and a function of thread counts and a level that checks it."""
    if arguments.edges:
        from support.edge_graphs import EDGE_GRAPHS

        yield from ((name, partial(check, build())) for name, build in EDGE_GRAPHS.items())
    for seed in range(*map(int, arguments.seeds.split(":"))):
        for kind in arguments.kinds:
            build, check_one = _KINDS[kind]
            yield f"{kind} {seed}", partial(check_one, build(seed))


def main():
    faulthandler.enable()
    os.environ["FEATHERLITE_VERIFY"] = "1"
    arguments, count, failed = _arguments(), 0, []
    for name, check_case in _cases(arguments):
        count += 1
        if arguments.verbose:
            print(name, flush=True)
        try:
            for side in arguments.guard:
                with nullcontext() if side == "none" else guarding(side):
                    check_case(arguments.threads, RUNNABLE.get(arguments.level))
        except Exception:
            print(f"{name} FAILED\n{traceback.format_exc(limit=-4)}", flush=True)
            failed.append(name)
    print(f"{count} graphs, {len(failed)} failed", *failed, sep=", ")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
