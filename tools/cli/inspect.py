"""`featherlite inspect`."""

from collections import defaultdict
from typing import Annotated, Any, Literal

from ..commands.inspect import Inspection, PortReport, inspect
from ..commands.inspect_language import LanguageReport
from .micro import show_micro
from .options import AsJson, Inputs, Model, with_settings
from .parser import Exit, Option
from .terminal import amount, remark, say, show_json, show_notes, size, table

_NOT_FOR_MICRO = 3  # the exit status


@with_settings(decoding=True)
def command(
    model: Model,
    inputs: Inputs = None,
    html: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Also write a page about one run on INPUT or a prompt: graph, times, arena, ranges."
        ),
    ] = None,
    target: Annotated[
        Literal["micro"] | None, Option(help="Also say whether TensorFlow Lite Micro runs it, and in how much RAM.")
    ] = None,
    output: Annotated[
        str | None,
        Option(
            "--output", "-o", metavar="FILE", help="Write it as a C array (.cc, .c), with a self-test for the device."
        ),
    ] = None,
    check: Annotated[
        bool,
        Option("--check", help=f"Exit with status {_NOT_FOR_MICRO} unless TensorFlow Lite Micro runs it correctly."),
    ] = False,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Show what a model takes, gives and is made of, even if it cannot run here."""
    report = inspect(model, *inputs or (), html=html, target="micro" if check else target, output=output, **settings)
    if as_json:
        show_json(report)
    else:
        _show(report, html)
    if check and report.micro and (report.micro.obstacles or report.micro.hazards):
        raise Exit(_NOT_FOR_MICRO)


def _show(report: Inspection, html: str | None) -> None:
    table(_facts(report), "<<")
    say()
    ports = [*(_port("input", port) for port in report.inputs), *(_port("output", port) for port in report.outputs)]
    if report.language:
        ports = [row for row in ports if row[1] not in report.language.state]
    table(ports, "<<<<")
    say()
    if not report.language:
        items = [(k.subject, k.name, k.value or "unknown", k.source or "", k.reason) for k in report.description]
        table(items, "<<<<<", header=("how run reads it", "", "", "source", ""))
        say()
    ops = [
        (
            op.op,
            op.count,
            amount(op.multiply_adds) if op.multiply_adds else "",
            "no kernel" * (op.op in report.unsupported),
        )
        for op in report.ops
    ]
    table(ops, "<>><", header=("op", "count", "multiply-adds", ""))
    if report.micro:
        show_micro(report.micro)
    show_notes(report)
    for path in filter(None, [html, *report.written]):
        remark("wrote", path)


def _facts(report: Inspection) -> list[tuple[str, str]]:
    state = ["stateful: one run affects the next"] * report.stateful
    state += [f"input {name!r} is state, from output {source!r}" for name, source in report.state_inputs.items()]
    signatures = [
        f"{key}({', '.join(names['inputs'])}) -> {', '.join(names['outputs'])}"
        for key, names in report.signatures.items()
    ]
    if report.language:
        state = _state_summary(report.language.state, report)
        signatures = [_without_state(key, names, report.language.state) for key, names in report.signatures.items()]
    signatures = [line + _verdict(report, key) for key, line in zip(report.signatures, signatures, strict=True)]
    whose_arena = " in featherlite, which is not the microcontroller's" if report.micro else ""
    facts = {
        **(_language_facts(report.language) if report.language else {}),
        **{name: [text] for name, text in report.metadata.items()},
        "file": [f"{size(report.file_bytes)}, of which {size(report.weight_bytes)} is weights"],
        "packed files": [", ".join(report.packed_files)],
        "quantization": [report.quantization],
        "ops": [f"{sum(op.count for op in report.ops)}" + f" in {report.subgraphs} subgraphs" * (report.subgraphs > 1)],
        "multiply-adds": [amount(report.multiply_adds)],
        "arena": [size(report.arena_bytes) + whose_arena] if report.arena_bytes is not None else [],
        "back ends": [", ".join(f"{count} on {backend}" for backend, count in report.backends.items())],
        "state": state or ["none"],
        "signatures": signatures,
        "cannot run": [report.problem or ""],
    }
    return [("" if k else name, line) for name, lines in facts.items() for k, line in enumerate(lines) if line]


def _verdict(report: Inspection, signature: str) -> str:
    """Said only where ops with no kernel set some signatures apart."""
    if missing := report.unsupported_by_signature[signature]:
        return f"  (cannot run: no kernel for {', '.join(missing)})"
    return "  (runs)" if report.unsupported and not (report.problem and signature == report.signature) else ""


def _language_facts(model: LanguageReport) -> dict[str, list[str]]:
    recurrent = f", and {size(model.recurrent_bytes)} of recurrent state" if model.recurrent_bytes else ""
    return {
        "context length": [f"{model.context_length} tokens"],
        "cache": [f"{size(model.cache_bytes)} when it is full{recurrent}"],
        "vocabulary": [f"{model.vocabulary_size} tokens"],
        "tokenizer": [model.tokenizer or "none"],
        "chat template": [model.template or "none"],
        "start token": [model.start_token or ""],
        "stop tokens": [" ".join(model.stop_tokens)],
        "embedders": [", ".join(model.embedders)],
        "not used for text": [", ".join(model.unused_models)],
    }


def _state_summary(names: list[str], report: Inspection) -> list[str]:
    """A language model has dozens of state tensors, in a few shapes."""
    forms = defaultdict[str, list[str]](list)
    for port in report.inputs:
        if port.name in names:
            forms[f"{port.type}{list(port.shape)}"].append(port.name)
    return [f"{len(each)} of {form}, such as {each[0]}" for form, each in forms.items()]


def _without_state(key: str, names: dict[str, list[str]], state: list[str]) -> str:
    inputs, outputs = ([name for name in names[side] if name not in state] for side in ("inputs", "outputs"))
    return f"{key}({', '.join([*inputs, 'state'])}) -> {', '.join([*outputs, 'state'])}"


def _port(role: str, port: PortReport) -> tuple[str, ...]:
    about = [f"{len(port.scale)} scales"] * (len(port.scale) > 1)
    if len(port.scale) == 1:
        about.append(f"scale {port.scale[0]:.6g}, zero point {port.zero_point[0]}")
    return role, port.name, f"{port.type}{list(port.shape)}", "; ".join(filter(None, [*about, port.about]))
