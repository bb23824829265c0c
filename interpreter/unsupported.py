"""Finds the ops that have no kernel, and says what to do. Such an op blocks only the graphs that can reach it."""

from collections.abc import Iterable

from ..kernels import Registry
from ..kernels.registry import find_kernel
from ..schema import BUILTIN_OPS, Model
from ..schema.model.records import reachable_subgraphs

_COMPILED_FOR = {  # by how an op's name starts
    "edgetpu-custom-op": "the Coral Edge TPU",
    "ethos-u": "the Arm Ethos-U NPU",
    "NeutronGraph": "NXP's Neutron NPU",
    "NeutronOp": "NXP's Neutron NPU",
    "vsi-npu": "a VeriSilicon NPU",
    "DISPATCH_OP": "an NPU by LiteRT's compiler",
    "XC_": "the XMOS xcore",
}
_FILE_OPS = """
    FlexSave FlexSaveV2 FlexSaveSlices FlexRestore FlexRestoreV2 FlexRestoreSlice FlexMergeV2Checkpoints FlexReadFile
    FlexWriteFile FlexInitializeTableFromTextFile FlexInitializeTableFromTextFileV2
"""


def unsupported_ops(model: Model, registry: Registry | None = None, entry: int | None = None) -> list[str]:
    """The ops with no kernel that the subgraph `entry` can reach. Without `entry`, it covers the whole model."""
    subgraphs = range(len(model.subgraphs)) if entry is None else reachable_subgraphs(model, entry)
    operators = {(op.op, op.is_custom): op for index in subgraphs for op in model.subgraphs[index].operators}.values()
    return list(dict.fromkeys(operator.op for operator in operators if find_kernel(operator, registry) is None))


def unsupported_by_signature(model: Model, registry: Registry | None) -> dict[str, list[str]]:
    """The ops with no kernel, by signature key. The list is empty for a signature that can run."""
    by_entry = {entry: unsupported_ops(model, registry, entry) for entry in {s.subgraph for s in model.signatures}}
    return {signature.key: by_entry[signature.subgraph] for signature in model.signatures}


def supported_signatures(model: Model, registry: Registry | None) -> list[str]:
    return [key for key, missing in unsupported_by_signature(model, registry).items() if not missing]


def compiled_for(op: str) -> str | None:
    """Names the accelerator whose compiler writes this op, or returns None for an ordinary op."""
    return next((chip for start, chip in _COMPILED_FOR.items() if op.startswith(start)), None)


def require_supported(model: Model, registry: Registry | None, entry: int) -> None:
    missing = unsupported_ops(model, registry, entry)
    if not missing:
        return
    for op in missing:
        if chip := compiled_for(op):
            raise RuntimeError(f"this model was compiled for {chip} (op {op!r}). Use the uncompiled .tflite model.")
    keys = [signature.key for signature in model.signatures if signature.subgraph == entry]
    subject = f"signature {keys[0]!r}" if keys and len(model.signatures) > 1 else "the model"
    sentences = [f"{subject} has ops with no kernel: {_listed(missing)}."]
    if refused := [op for op in missing if op in _FILE_OPS.split()]:
        sentences.append(
            f"featherlite refuses {_listed(refused)}, because a model never touches files. To keep trained weights, "
            "pickle the interpreter, or convert the model with a signature that returns them."
        )
    if wanted := next((op for op in missing if op not in refused), None):
        sentences.append(
            f"To add one, subclass featherlite.Kernel, decorate it with "
            f"@registry.{'builtin' if wanted in BUILTIN_OPS else 'custom'}({wanted!r}) where registry = "
            "featherlite.Registry(), and pass Interpreter(..., registry=registry). Commands take --registry FILE.py."
        )
    if others := supported_signatures(model, registry):
        sentences.append(f"These signatures have all their kernels: {_listed(others)}.")
    raise RuntimeError(" ".join(sentences))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
