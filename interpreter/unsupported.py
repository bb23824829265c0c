"""Finds the ops of a model that have no kernel, and says what to do about them."""

from ..kernels import Registry
from ..kernels.registry import find_kernel
from ..schema import BUILTIN_OPS, Model

_COMPILED_FOR = {"edgetpu-custom-op": "the Coral Edge TPU", "ethos-u": "the Arm Ethos-U"}


def unsupported_ops(model: Model, registry: Registry | None = None) -> list[str]:
    operators = (operator for subgraph in model.subgraphs for operator in subgraph.operators)
    return list(dict.fromkeys(operator.op for operator in operators if find_kernel(operator, registry) is None))


def require_supported(model: Model, registry: Registry | None) -> None:
    missing = unsupported_ops(model, registry)
    for op in missing:
        if chip := _COMPILED_FOR.get(op):
            raise RuntimeError(f"this model was compiled for {chip} (op {op!r}). Use the uncompiled .tflite model.")
    if missing:
        kind = "builtin" if missing[0] in BUILTIN_OPS else "custom"
        raise RuntimeError(
            f"the model has ops with no kernel: {', '.join(map(repr, missing))}. To add one, subclass "
            f"featherlite.Kernel, decorate it with @registry.{kind}({missing[0]!r}) where registry = "
            "featherlite.Registry(), and pass Interpreter(..., registry=registry)."
        )
