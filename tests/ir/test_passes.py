"""What passes make of functions written by hand. Random graphs, in tests/native, check that answers stay right."""

from functools import partial

import numpy as np
import pytest

from featherlite.delegates.ir.expr import call, literal, load, result
from featherlite.delegates.ir.memory import Buffer, constant
from featherlite.delegates.ir.operations import (
    Attend,
    Convolve,
    Filter,
    If,
    Map,
    MatMul,
    Reduce,
    Softmax,
    Update,
    While,
    buffers_read,
)
from featherlite.delegates.passes.attention import find_attention
from featherlite.delegates.passes.cleanup import remove_copies, remove_dead_code
from featherlite.delegates.passes.expansion import expand_softmax
from featherlite.delegates.passes.few_channels import join_rows
from featherlite.delegates.passes.fusion import fuse
from featherlite.delegates.passes.winograd import use_winograd
from featherlite.kernels.arithmetic.window import WindowAxis
from support.ir_functions import (
    NODE,
    after,
    assert_becomes,
    branch,
    checked,
    copy,
    function,
    loop,
    set_item,
    view,
    write,
)

X, Y, Z, STATE = view("input"), view("output"), view("output"), view("state")
A, B, C = view(), view(), view()
OTHER_NODE = ((0, 1),)
fusion = partial(fuse, wants_epilogue=lambda *_: True)


def negated(out, source):
    return write(out, -load(source))


def test_what_nothing_needs_goes_with_all_that_fed_it():
    needed = [negated(C, X), negated(Y, C)]
    assert after(remove_dead_code, negated(A, X), branch(negated(B, A)), *needed) == needed


def test_checks_state_and_conditions_are_needed():
    condition = view(type="bool", shape=())
    body = [negated(A, X), checked(B, A), negated(STATE, X), write(condition, literal(True, "bool"))]
    assert after(remove_dead_code, *body, If(NODE, condition, (), ())) == body


def test_a_loop_stays_even_if_nothing_in_it_is_needed():
    (left,) = remove_dead_code(function(loop(negated(A, X)))).body
    assert (type(left), left.body) == (While, ())


def test_state_is_updated_in_place():
    (update,) = after(remove_copies, copy(A, STATE), copy(B, A), set_item(B), copy(STATE, B))
    assert (type(update), update.out.buffer) == (Update, STATE.buffer)


def test_what_a_loop_carries_is_updated_in_place():
    body = loop(copy(B, A), set_item(B), copy(C, B), copy(A, C))
    _, update, _ = after(remove_copies, copy(A, X), body, copy(Y, A))
    assert (type(update), update.out.buffer) == (Update, A.buffer)


def test_state_is_read_and_written_without_copies():
    (read,) = after(remove_copies, copy(A, STATE), negated(Y, A))
    (written,) = after(remove_copies, negated(A, X), copy(STATE, A))
    assert (buffers_read(read), written.out) == ({STATE.buffer}, STATE)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param([copy(A, STATE), negated(STATE, X), negated(Y, A)], id="the old value is read after a store"),
        pytest.param([copy(A, STATE), branch(negated(STATE, X)), negated(Y, A)], id="a branch may store"),
        pytest.param([copy(A, STATE), negated(STATE, A)], id="a store would read what it writes"),
        pytest.param([copy(A, STATE), loop(negated(STATE, X), negated(Y, A))], id="a loop reads the old value"),
        pytest.param([negated(A, X), negated(Y, STATE), copy(STATE, A)], id="the old value is read before the store"),
        pytest.param([negated(A, STATE), copy(STATE, A)], id="the new value is made from the old"),
        pytest.param([copy(A, X), set_item(A), negated(Y, A)], id="an input would change"),
        pytest.param([negated(A, X), copy(B, A), set_item(B), write(Y, load(A) + load(B))], id="both are read"),
        pytest.param([negated(A, X), checked(B, X), copy(STATE, A)], id="a check comes before the store"),
        pytest.param([checked(A, X), copy(STATE, A)], id="the value itself is checked"),
        pytest.param([negated(A, X), loop(), copy(STATE, A)], id="a loop before the store may be interrupted"),
        pytest.param([copy(A.sliced(0, 3, 4, -1), X), negated(Y, A)], id="the order changes"),
    ],
)
def test_a_copy_stays_where(body):
    assert remove_copies(function(*body)).body[0].out == body[0].out
    assert len(after(remove_copies, *body)) == len(after(lambda unchanged: unchanged, *body))


def test_swapping_two_carried_values_keeps_one_of_them_aside():
    first, second = view(), view()
    swap = loop(copy(first, B), copy(second, A), copy(A, first), copy(B, second))
    _, _, aside, moved, back = after(remove_copies, copy(A, X), negated(B, X), swap)
    assert [buffers_read(each) for each in (aside, moved, back)] == [
        {moved.out.buffer},
        {back.out.buffer},
        {aside.out.buffer},
    ]


@pytest.mark.parametrize("inside", [lambda *body: body, lambda *body: [loop(*body)], lambda *body: [branch(*body)]])
def test_a_chain_becomes_one_operation_in_any_body(inside):
    (fused,) = after(fusion, *inside(negated(A, X), negated(B, A), negated(STATE, B)))
    assert (fused.out, buffers_read(fused)) == (STATE, {X.buffer})


def test_fusion_passes_a_loop_and_a_store_that_it_has_nothing_to_do_with():
    *_, fused = left = after(fusion, negated(A, X), loop(negated(STATE, X)), negated(Y, A))
    assert (len(left), buffers_read(fused)) == (2, {X.buffer})


@pytest.mark.parametrize(
    "body",
    [
        pytest.param([negated(A, X), negated(Y, A), negated(Z, A)], id="a value has two readers"),
        pytest.param([negated(Y, X), negated(Z, Y)], id="the value is an output"),
        pytest.param([negated(A, STATE), negated(STATE, X), negated(Y, A)], id="state changes on the way"),
        pytest.param([negated(A, STATE), loop(negated(STATE, X)), negated(Y, A)], id="a loop changes it on the way"),
        pytest.param([negated(A, STATE), negated(STATE, A)], id="it would read what it writes"),
        pytest.param([negated(A, X), loop(negated(Y, A))], id="the reader is in a loop"),
        pytest.param([negated(A, X), loop(negated(Y, A), negated(A, Y))], id="the next turn reads the value"),
        pytest.param([checked(A, X), negated(STATE, X), negated(Y, A)], id="a check would come after a store"),
        pytest.param([checked(A, X), negated(STATE, A)], id="a check would come during a store"),
        pytest.param([checked(A, X), checked(Y, A, OTHER_NODE)], id="two nodes have checks"),
        pytest.param([negated(A, X), set_item(A), negated(Y, A)], id="the value is updated"),
    ],
)
def test_nothing_is_fused_where(body):
    assert after(fusion, *body) == after(lambda unchanged: unchanged, *body)


def test_a_fused_check_keeps_its_node():
    for body in ([checked(A, X, OTHER_NODE), negated(Y, A)], [negated(A, X), checked(Y, A, OTHER_NODE)]):
        assert [fused.node for fused in after(fusion, *body)] == [OTHER_NODE]


@pytest.mark.parametrize(("is_wanted", "kinds"), [(True, [Reduce]), (False, [Reduce, Map])])
def test_the_back_end_decides_on_an_epilogue(is_wanted, kinds):
    total, out = view(shape=(1,)), view("output", shape=(1,))
    body = negated(A, X), Reduce(NODE, total, result("int32"), "add", A.shape, load(A)), negated(out, total)
    assert list(map(type, after(partial(fuse, wants_epilogue=lambda *_: is_wanted), *body))) == kinds


def floats(kind, *shape):
    return view(kind, "float32", shape)


def test_a_softmax_becomes_two_reductions_and_two_maps():
    x, y, found = floats("input", 2, 5), floats("output", 2, 5), result("float32")
    largest, exponentials, reciprocal = floats("scratch", 2, 1), floats("scratch", 2, 5), floats("scratch", 2, 1)
    wanted = [
        Reduce(NODE, largest, found, combine="max", shape=x.shape, term=load(x)),
        write(exponentials, call("exp_of_negative", 0.5 * (load(x) - load(largest.broadcast(x.shape))))),
        Reduce(NODE, reciprocal, 1 / found, combine="add", shape=x.shape, term=load(exponentials)),
        write(y, -(load(exponentials) * load(reciprocal.broadcast(x.shape)))),
    ]
    assert_becomes(expand_softmax, [Softmax(NODE, y, -found, source=x, beta=0.5)], wanted)


@pytest.mark.parametrize("shares_are_an_output", [False, True])
def test_attention_is_one_operation_unless_its_middle_is_needed(shares_are_an_output):
    queries, keys, values, out = (floats(kind, 1, 2, 4, 4) for kind in ("input", "input", "input", "output"))
    scores, masked, mask = (floats(kind, 1, 2, 4, 4) for kind in ("scratch", "scratch", "input"))
    shares, found = floats("output" if shares_are_an_output else "scratch", 1, 2, 4, 4), result("float32")
    body = [
        MatMul(NODE, scores, found, left=queries, right=keys.transposed((0, 1, 3, 2))),
        write(masked, load(scores) + load(mask)),
        Softmax(NODE, shares, found, source=masked),
        MatMul(NODE, out, found, left=shares, right=values),
    ]
    attend = Attend(NODE, out, found, queries=queries, keys=keys, values=values, score=found + load(mask))
    assert_becomes(partial(find_attention, has_kernel=lambda _: True), body, body if shares_are_an_output else [attend])


@pytest.mark.parametrize("takes_shortcuts", [False, True])
@pytest.mark.parametrize(("type", "sum_type"), [("float32", "float32"), ("int8", "int32")])
def test_winograd_is_a_guarded_shortcut_for_floats_only(type, sum_type, takes_shortcuts):
    axis, shape = WindowAxis(size=8, taps=3, stride=1, dilation=1, before=1, outputs=8), (1, 8, 8, 4)
    x, y = Buffer(type, shape, "input", ("x",)).view(), Buffer(sum_type, shape, "output", ("y",)).view()
    filter = Filter(constant(np.ones((4, 3, 3, 4), type)))
    whole = Convolve(NODE, y, result(sum_type), source=x, window=(axis, axis), filter=filter)
    *guard, marked = after(partial(use_winograd, is_faster=lambda _: True, takes_shortcuts=takes_shortcuts), whole)
    assert marked.is_winograd == (type == "int8" or takes_shortcuts)
    assert any(each.can_fail() for each in guard) == (type == "float32" and takes_shortcuts)


def test_values_for_each_channel_are_repeated_along_a_row():
    x, y = (floats(kind, 1, 8, 16, 3) for kind in ("input", "output"))
    scales, row = floats("input", 3), floats("scratch", 1, 1, 16, 3)
    before = [write(y, load(x) * load(scales.broadcast(x.shape)))]
    wanted = [copy(row, scales.broadcast(row.shape)), write(y, load(x) * load(row.broadcast(x.shape)))]
    assert_becomes(partial(join_rows, lanes=8), before, wanted)


def test_with_formulas_reaches_every_formula_of_a_computation():
    found, grid = result("float32"), floats("input", 1, 1, 2, 2)
    total = Reduce(NODE, floats("output", 1), found, combine="add", shape=(4,), term=load(X))
    attend = Attend(NODE, grid, found, queries=grid, keys=grid, values=grid, score=found)
    for operation in (copy(Y, X), set_item(STATE), total, attend):
        changed = operation.with_formulas(lambda formula: 1 + formula).formulas()
        assert [formula.args[0] for formula in changed] == list(operation.formulas())
