"""Stands in for `tf.lite.Interpreter`.

Nothing happens until `tensorflow` is imported: the real one takes seconds to load, and other libraries take its being
in `sys.modules` for a sign that it is in use.
"""

import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from ..api import Interpreter
from ..settings import OpResolverType, load_delegate
from .modules import INTERPRETER_EXPORTS, LITERT_VERSION, add_module

_INTERPRETER_MODULE = "tensorflow.lite.python.interpreter"


def replace_tf_lite() -> None:
    if module := sys.modules.get("tensorflow"):
        _patch(module)
    elif _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "tensorflow":
            return None
        found = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, found), None)
        if spec is None or spec.loader is None:  # a bare folder of that name has no loader
            return ModuleSpec(name, _StandInLoader(), is_package=True)
        spec.loader = _PatchingLoader(spec.loader)
        return spec


_FINDER = _Finder()


class _PatchingLoader(Loader):
    def __init__(self, real: Loader) -> None:
        self._real = real

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        _patch(sys.modules["tensorflow"])


class _StandInLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(__version__=LITERT_VERSION, __getattr__=_explain_absence)
        for name in ("lite", "lite.experimental", "lite.python"):
            add_module(f"tensorflow.{name}")
        _patch(module)


def _explain_absence(name: str) -> NoReturn:
    raise AttributeError(
        f"module 'tensorflow' has no attribute {name!r}: TensorFlow is not installed, and "
        "featherlite.replace_litert() stands in only for the interpreter in tf.lite. If a library mistakes that for "
        "TensorFlow, call replace_litert(tensorflow=False)."
    )


def _patch(tensorflow: ModuleType) -> None:
    """The public names become ours. TensorFlow's converter keeps the interpreter that it has already imported."""
    compat = vars(tensorflow).get("compat")
    versions = [tensorflow, *([compat.v1, compat.v2] if compat else [])]
    for lite in (*(version.lite for version in versions), sys.modules["tensorflow.lite"]):
        vars(lite)["Interpreter"] = Interpreter
        if experimental := getattr(lite, "experimental", None):
            vars(experimental).update(load_delegate=load_delegate, OpResolverType=OpResolverType)
    real = sys.modules.get(_INTERPRETER_MODULE)
    ours = vars(add_module(_INTERPRETER_MODULE, *INTERPRETER_EXPORTS))
    replaced = ours.keys() - {"InterpreterWithCustomOps"}  # the real one can load C++ kernels, as TensorFlow Text needs
    ours |= {name: value for name, value in (vars(real) if real else {}).items() if name not in replaced}
