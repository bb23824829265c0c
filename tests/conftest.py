import os
from functools import wraps

import pytest
from hypothesis import settings

from featherlite.interpreter import GraphHandle, Runtime

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ["FEATHERLITE_VERIFY"] = "1"
_NATIVE_RUNTIMES = pytest.StashKey[list]()


@pytest.fixture(scope="session", autouse=True)
def _private_compile_cache(tmp_path_factory):
    os.environ["FEATHERLITE_CACHE_DIR"] = str(tmp_path_factory.mktemp("compile-cache"))


@pytest.fixture(params=["reference", "native"])
def backend(request, monkeypatch):
    """With "native", the test fails if a node falls back to NumPy, unless it is marked `on_numpy`."""
    if request.param == "native":
        made, start = request.node.stash.setdefault(_NATIVE_RUNTIMES, []), Runtime.__init__

        @wraps(start)
        def start_and_note(runtime, *arguments, **named):
            start(runtime, *arguments, **named)
            if named.get("backend") == "native":
                made.append(runtime)

        monkeypatch.setattr(Runtime, "__init__", start_and_note)
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """NumPy gives the same answers as native code, so only the plan shows which of them was tested."""
    outcome = yield
    made, mark = item.stash.get(_NATIVE_RUNTIMES, None), item.get_closest_marker("on_numpy")
    if made is not None:
        del item.stash[_NATIVE_RUNTIMES]
        assert made, "the test never used the native back end"
        if not mark or mark.args:
            on_numpy = {node.op for each in made for node in GraphHandle(each, 0).plan() if node.backend != "native"}
            strays = sorted(on_numpy.difference(" ".join(mark.args).split() if mark else ()))
            assert not strays, f"{strays} ran on NumPy. If that is meant, mark the test with on_numpy."
    return outcome
