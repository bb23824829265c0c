import re
import signal
import sys

import pytest

from support.child import python
from support.marks import thorough

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="guard pages are made with mprotect")

_FAULT = """
from unittest import mock
from featherlite.delegates.native import instance
from support.edge_graphs import EDGE_GRAPHS
from support.guard_pages import guarding
from support.native_runs import check

address_of = instance.address_of
shifted = lambda array: address_of(array) + {shift} * (array.dtype == "float32" and array.ndim == 4)
with guarding({side!r}, {shortfall}), mock.patch.object(instance, "address_of", shifted):
    check(EDGE_GRAPHS["float convolution"]())
"""


_LONG_RUNS = ["--seeds 0:8 --guard start end", "--seeds 0:0 --guard end --level emulated-avx512-vnni"]


@pytest.mark.parametrize("choices", ["--seeds 0:0 --guard end", *thorough(_LONG_RUNS)])
def test_no_access_leaves_its_buffer(choices):
    done = python("-m", "support.native_fuzz", "--edges", "--threads", "3", *choices.split())
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.fullmatch(r"[1-9]\d* graphs, 0 failed", done.stdout.strip())


@pytest.mark.parametrize(("side", "shift", "shortfall"), [("end", 1, 0), ("start", -1, 0), ("end", 0, 128)])
def test_guards_catch_a_tensor_one_byte_off_and_short_scratch(side, shift, shortfall):
    done = python("-c", _FAULT.format(side=side, shift=shift, shortfall=shortfall))
    assert -done.returncode in (signal.SIGSEGV, signal.SIGBUS), done.stderr
