"""Passes: functions from `Function` to `Function`. Each back end's `pipeline.py` lists those that it runs."""

from collections.abc import Callable, Mapping

from ..dump import Dump, is_verifying
from ..ir.function import Function
from ..ir.printing import function_text
from ..ir.verifier import InvalidFunction, verify

Pass = Callable[[Function], Function]


def run_passes(function: Function, passes: Mapping[str, Pass], dump: Dump) -> Function:
    """Runs them in order, on a function that has just been lowered. The names are for dumps and errors."""
    _inspect(function, "lowering", dump)
    for name, run in passes.items():
        function = run(function)
        _inspect(function, name, dump)
    return function


def _inspect(function: Function, stage: str, dump: Dump) -> None:
    dump.write(f"{stage}.txt", lambda: function_text(function))
    if is_verifying():
        try:
            verify(function)
        except InvalidFunction as error:
            raise InvalidFunction(f"after {stage}, in {function.name}, {error}") from None
