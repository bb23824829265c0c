"""`inspect`: what a model takes, gives and is made of. It works on models that cannot run."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ...interpreter import unsupported_by_signature, unsupported_ops
from ...models.description import Description, describe
from ...models.inputs import Input
from ...models.language.layout import can_generate_alone, decode_signature, is_language_model
from ...models.predictor import Predictor
from ...models.session import Port, Session, find_port
from ...models.settings import FilePath, Settings
from ...schema import Model, Shape, default_limits
from ...schema.bundles.hub import local_path
from ...schema.bundles.language import LanguageBundle, is_bundle, load_bundle, main_model_of
from ...schema.metadata.standard import packed_names
from ..micro.fit import MicroFit, fit_micro
from ..micro.sources import check_source_paths, write_sources
from ..output.plain import explain
from ..output.saving import check_destination
from ..page import Run, render_page
from ..profiling.costs import multiply_adds
from ..profiling.language import step_for_prompt
from .inspect_description import Item, list_items
from .inspect_language import LanguageReport, describe_language_model


@dataclass(frozen=True)
class PortReport:
    name: str
    type: str
    shape: Shape  # -1 marks an axis that may be resized
    scale: list[float]  # empty if it is not quantized
    zero_point: list[int]
    about: str  # from the metadata


@dataclass(frozen=True)
class OpReport:
    op: str
    count: int
    multiply_adds: int


@dataclass(frozen=True)
class Inspection:
    """Inputs, outputs and the arena are those of `signature`. Ops are counted over all subgraphs."""

    file_bytes: int
    weight_bytes: int
    arena_bytes: int | None
    multiply_adds: int
    quantization: str
    subgraphs: int
    signature: str | None
    signatures: dict[str, dict[str, list[str]]]
    inputs: list[PortReport]
    outputs: list[PortReport]
    stateful: bool
    state_inputs: dict[str, str]  # each with the output that feeds it
    metadata: dict[str, str]
    packed_files: list[str]
    ops: list[OpReport]
    backends: dict[str, int]  # how many nodes each runs
    unsupported: list[str]
    problem: str | None  # why the model cannot run
    assumed: list[str]
    warnings: list[str]
    language: LanguageReport | None = None
    unsupported_by_signature: dict[str, list[str]] = field(default_factory=dict)  # empty for one that can run
    micro: MicroFit | None = None  # for the target "micro"
    written: list[str] = field(default_factory=list)  # the C source and its header
    description: list[Item] = field(default_factory=list)  # how `run` reads the inputs and the outputs


def inspect(
    model: FilePath | bytes,
    *inputs: Input,
    html: FilePath | None = None,
    target: Literal["micro"] | None = None,
    output: FilePath | None = None,
    **settings: Any,
) -> Inspection:
    """Describes a model. `html` also writes a page about one run of it, on `inputs` or else on random data.

    For a language model, the page is about decoding one token, and `inputs` may be a prompt.

    The target "micro" adds whether TensorFlow Lite Micro runs it, and in what arena. `output` implies that target, and
    writes the model as C source with its header, and with a self-test whose first invoke takes `inputs`.
    """
    if target not in (None, "micro"):
        raise ValueError(f"there is no target {target!r}; the only one is micro")
    if output is not None:
        check_source_paths(output, [model, *inputs, settings.get("features")])
    if html is not None:
        check_destination(html, [model, *inputs])
        if Path(html).suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"--html names the page to write, such as report.html, and {html} does not end in .html")
    elif inputs and output is None:
        raise ValueError(
            "inspect uses inputs only for a page or a self-test: add --html report.html or --output model.cc"
        )
    bundle = load_bundle(model, default_limits()) if is_bundle(model) else None
    session, problem = Session(main_model_of(model, bundle) if bundle else model, _settings(bundle, settings)), None
    prompt = _prompt(inputs, session)
    can_generate = can_generate_alone(session.model) or bool(bundle and bundle.embedders)
    is_step = bool(html and (prompt or (can_generate and not inputs and settings.get("signature") is None)))
    if is_step and not bundle:
        session = Session(model, _settings(LanguageBundle(session.model), settings))
    language, description = _language(session, bundle), describe(session)
    for damage in description.damage:
        session.notes.warn(damage)
    for port in session.inputs:
        if port.trial_shape != port.shape and not inputs:
            session.notes.assume(f"input {port} may have many shapes; the figures are for {list(port.trial_shape)}")
    missing = unsupported_ops(session.model, session.settings.registry, session.signature.subgraph)
    run = None
    if html and not missing:
        run = _language_step(model, session, prompt) if is_step else _first_run(session, inputs)
    try:
        if run and run.timed is session:
            session.feed(run.values)
        session.allocate()
    except (ValueError, RuntimeError) as error:
        run, problem = None, explain(error)
    if html is not None:
        title = "model" if isinstance(model, bytes) else Path(model).name
        page = render_page(title, replace(_describe(session, description, problem), language=language), session, run)
        Path(html).write_text(page, encoding="utf-8")
    elif not problem and (late := session.executor.plans[-1].prepared.dynamic):
        session.notes.assume(
            f"shapes depend on the data from node {late.node.index} on, so the arena is that of the nodes before it; "
            "--html and bench run the model, and give the whole arena"
        )
    fit = None if target is None and output is None else fit_micro(session.model)
    if fit:
        _note_limits_of_micro(session)
    written = write_sources(output, session, fit, inputs) if fit and output is not None else []
    report = replace(_describe(session, description, problem), language=language, micro=fit, written=written)
    if bundle:
        file_bytes = len(model) if isinstance(model, bytes) else Path(local_path(model)).stat().st_size
        report = replace(report, file_bytes=file_bytes)
    return report


def _language(session: Session, bundle: LanguageBundle | None) -> LanguageReport | None:
    if bundle or is_language_model(session.model):
        try:
            return describe_language_model(bundle or LanguageBundle(session.model))
        except ValueError as error:
            session.notes.warn(f"LanguageModel cannot run this: {explain(error)}")
    return None


def _prompt(inputs: Sequence[Input], session: Session) -> str | list[int] | None:
    """Words or token ids for a language model, unless they name files or the signature's own inputs."""
    words = [given for given in inputs if isinstance(given, str) and not os.path.isfile(given)]
    is_named = any("=" in word and find_port(word.partition("=")[0], session.inputs) for word in words)
    if not words or len(words) < len(inputs) or is_named or not is_language_model(session.model):
        return None
    text = " ".join(words)
    return list(map(int, re.findall(r"\d+", text))) if re.fullmatch(r"\[\d+(, ?\d+)*\]", text) else text


def _first_run(session: Session, inputs: Sequence[Input]) -> Run:
    blocks, values = Predictor(session).first_frame(inputs)
    real = {port.tensor.index: block.first_real() for port, block in blocks.items() if block.first_real}
    return Run(session, session.invoke, values, is_random=not inputs, real=real)


def _language_step(model: FilePath | bytes, session: Session, prompt: str | list[int] | None) -> Run | None:
    """A step as `generate` runs it. By itself, the signature would copy the whole cache and attend to all of it."""
    try:
        step, length = step_for_prompt(model, session.settings, prompt, session.signature.key)
    except (ValueError, RuntimeError) as error:
        if prompt:
            raise
        session.notes.warn(f"the page has no times or ranges, as LanguageModel cannot run this: {explain(error)}")
        return None
    if not prompt:
        session.notes.assume(f"no prompt was given, so the page uses that of bench: one token, {length} times")
    values = [step.executor.tensors[port.tensor.index].array.copy() for port in session.inputs]
    return Run(step, step.executor.invoke, values, is_random=not prompt, prompt_tokens=length)


def _note_limits_of_micro(session: Session) -> None:
    for port in session.inputs:
        if -1 in port.signature:
            session.notes.assume(f"TensorFlow Lite Micro never resizes, so there {port.name!r} is {list(port.shape)}")
    if len(session.model.signatures) > 1:
        session.notes.warn("TensorFlow Lite Micro has no signatures: Invoke runs the model's first subgraph")


def weight_bytes(model: Model) -> int:
    """As stored. Tensors that share a buffer count once."""
    stored = (tensor.data for subgraph in model.subgraphs for tensor in subgraph.tensors if tensor.data is not None)
    return sum({data.ctypes.data: data.nbytes for data in stored}.values())


def _settings(bundle: LanguageBundle | None, given: dict[str, Any]) -> Settings:
    """A bundle is described by its decode signature, unless another is asked for."""
    settings = Settings(**given)
    decode = decode_signature(bundle.model) if bundle and settings.signature is None else None
    return replace(settings, signature=decode.key) if decode else settings


def _describe(session: Session, description: Description, problem: str | None) -> Inspection:
    model, ops = session.model, _count_ops(session)
    texts = {name: getattr(session.metadata, name) for name in ("name", "description", "version", "author", "license")}
    return Inspection(
        file_bytes=len(model.content or b""),
        weight_bytes=weight_bytes(model),
        arena_bytes=None if problem else session.executor.arena_size,
        multiply_adds=sum(op.multiply_adds for op in ops),
        quantization=_quantization(session),
        subgraphs=len(model.subgraphs),
        signature=session.signature.key or None,
        signatures={s.key: {"inputs": list(s.inputs), "outputs": list(s.outputs)} for s in model.signatures},
        inputs=_describe_ports(session.inputs),
        outputs=_describe_ports(session.outputs),
        stateful=session.is_stateful,
        state_inputs={port.name: output.name for port, output in description.state.items()},
        metadata={name: text for name, text in (texts | {"converter": model.description}).items() if text},
        packed_files=packed_names(model),
        ops=ops,
        backends=dict(Counter(session.backends().values())),
        unsupported=unsupported_ops(model, session.settings.registry),
        problem=problem,
        assumed=list(session.notes.assumed),
        warnings=list(session.notes.warnings),
        unsupported_by_signature=unsupported_by_signature(model, session.settings.registry),
        description=list(list_items(description)),
    )


def _describe_ports(ports: Sequence[Port]) -> list[PortReport]:
    reports = []
    for port in ports:
        quantization, stated = port.quantization, port.metadata
        scale, zero_point = (
            (quantization.scales.tolist(), quantization.zero_points.tolist()) if quantization else ([], [])
        )
        shape = port.signature if -1 in port.signature else port.tensor.shape  # files may leave out an output's
        facts = {"mean": stated.mean, "std": stated.std, "sample rate": [stated.sample_rate] * bool(stated.sample_rate)}
        about = [f"{name} {','.join(f'{v:g}' for v in values)}" for name, values in facts.items() if values]
        about += [f"labels in {stated.label_file}"] * bool(stated.label_file)
        reports.append(PortReport(port.name, port.tensor.type, shape, scale, zero_point, ", ".join(about)))
    return reports


def _count_ops(session: Session) -> list[OpReport]:
    counts, work = Counter[str](), Counter[str]()
    for node in (node for graph in session.runtime.executors for node in graph.nodes):
        counts[node.op] += 1
        work[node.op] += multiply_adds(node)
    return sorted(
        (OpReport(op, count, work[op]) for op, count in counts.items()), key=lambda r: (-r.multiply_adds, -r.count)
    )


def _quantization(session: Session) -> str:
    """The types that the weights are stored in and that their ops compute in, the commonest first."""
    kinds = Counter[str]()
    for graph in session.runtime.executors:
        stored = {
            node.outputs[0]: node.inputs[0]
            for node in graph.nodes
            if node.op == "DEQUANTIZE" and node.inputs and node.outputs
        }
        for node in graph.nodes:
            weights = [stored.get(tensor, tensor) for tensor in node.inputs if tensor.is_constant or tensor in stored]
            if weights and node.outputs and (work := multiply_adds(node)):
                largest = max(weights, key=lambda tensor: tensor.size)
                is_per_channel = largest.quantization is not None and largest.quantization.scales.size > 1
                grain = " per block" if largest.spec.block_quantization else " per channel" * is_per_channel
                kinds[f"{largest.type} weights{grain} with {node.outputs[0].type} activations"] += work
    return "; ".join(kind for kind, _ in kinds.most_common()) or "no weighted ops"
