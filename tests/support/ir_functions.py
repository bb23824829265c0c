"""Small functions of the IR, written by hand."""

from itertools import count

from featherlite.delegates.ir.expr import check, load
from featherlite.delegates.ir.memory import Buffer
from featherlite.delegates.ir.operations import Function, If, Map, Update, While, computations
from featherlite.delegates.ir.printing import function_text
from featherlite.delegates.ir.verifier import verify

NODE = ((0, 0),)
_numbers = count()


def view(kind="scratch", type="int32", shape=(4,)):
    """All of a new buffer."""
    return Buffer(type, shape, kind, () if kind == "scratch" else ("tensor", 0, next(_numbers))).view()


def flag():
    return view("input", "bool", ())


def write(out, formula, node=NODE):
    return Map(node, out, formula)


def copy(out, source):
    return write(out, load(source))


def checked(out, source, node=NODE):
    return write(out, check(load(source), load(source) > 0, "it is not positive"), node)


def set_item(out):
    """Changes one element, at a place that an input gives."""
    return Update(NODE, out.sliced(0, 0, 1), load(view("input", shape=(1,))), load(view("input", shape=())))


def branch(*then, otherwise=()):
    return If(NODE, flag(), then, otherwise)


def loop(*body):
    return While(NODE, flag(), (), body)


def function(*body):
    return Function("f", body)


def after(run_pass, *body):
    """The computations that a pass leaves. The function must be valid before it and after."""
    verify(function(*body))
    verify(result := run_pass(function(*body)))
    return list(computations(result.body))


def assert_becomes(run_pass, before, wanted):
    """Compares two bodies as text, since operations and formulas are equal only to themselves."""
    verify(function(*before))
    verify(result := run_pass(function(*before)))
    assert function_text(result) == function_text(function(*wanted))
