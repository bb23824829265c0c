"""Reads the tool calls that Qwen and Gemma models write, and writes values in FunctionGemma's notation.

Qwen 2.5 and 3   {"name": "add", "arguments": {"unit": "kg"}}
Qwen 3.5         <function=add> <parameter=unit> kg </parameter> </function>, with line feeds for the spaces
Gemma            call:add{unit:<escape>kg<escape>}
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...schema.bundles.language import ChatFormat
from .messages import Json, text_part


class CallSyntax(NamedTuple):
    start: str
    end: str
    quote: str = ""  # what stands on both sides of a string, in Gemma's notation
    response_start: str = ""  # the model writes this when it is waiting for the results


_QWEN = CallSyntax("<tool_call>", "</tool_call>")
_SYNTAXES = {
    "qwen2p5": _QWEN,
    "qwen3": _QWEN,
    "function_gemma": CallSyntax(
        "<start_function_call>", "<end_function_call>", "<escape>", "<start_function_response>"
    ),
    "gemma4": CallSyntax("<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_response>"),
}
_JSON_TYPES = ("string", "number", "integer", "object", "array", "boolean", "null")


def call_syntax(chat: ChatFormat) -> CallSyntax:
    """It follows from the model's type, or else from its template. Qwen's is the one that most other models use."""
    in_template = (syntax for syntax in _SYNTAXES.values() if syntax.start in chat.template)
    usual = _SYNTAXES.get(chat.model_type or "") or next(in_template, _QWEN)
    return usual._replace(**chat.call_markers)


def parse_call(text: str, syntax: CallSyntax, tools: Sequence[Json]) -> Json | None:
    """The call that stands between the start and end markers, or None if it is malformed."""
    text = text.strip()
    try:
        if syntax.quote:
            name, arguments = _gemma_call(text, syntax.quote)
        elif text.startswith("<"):
            name, arguments = _tagged_call(text, tools)
        else:
            call = _from_json(text)
            name, arguments = call["name"], call.get("arguments", {})
            arguments = _from_json(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, TypeError, LookupError, RecursionError):
        return None
    if not (name and isinstance(name, str) and isinstance(arguments, dict)):
        return None
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def _from_json(text: str) -> Any:
    value = json.loads(text)
    json.dumps(value, allow_nan=False)  # Python reads NaN and 1e999, which no other reader of the call would take
    return value


def _gemma_call(text: str, quote: str) -> tuple[str, Any]:
    """The notation differs from JSON only in its quotes, and in that keys have none."""
    if not (found := re.fullmatch(r"call:([^\s{]+)\s*(\{.*\})?", text, re.DOTALL)):
        raise ValueError(text)
    spans = (found[2] or "{}").split(quote)
    spans[1::2] = map(json.dumps, spans[1::2])
    spans[::2] = (re.sub(r'(?<=[{,])\s*([^\s{}\[\],:"]+)\s*:', r'"\1":', span) for span in spans[::2])
    return found[1], _from_json("".join(spans))


def _tagged_call(text: str, tools: Sequence[Json]) -> tuple[str, Any]:
    """Values have no quotes, so only the tool's declaration tells the string "1" from the number."""
    parameter = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
    found = re.fullmatch(r"<function=([^>\n]+)>(.*)</function>", text, re.DOTALL)
    if not found or parameter.sub("", found[2]).strip():
        raise ValueError(text)
    functions = {tool["function"]["name"]: tool["function"] for tool in tools}
    arguments = dict(parameter.findall(found[2]))
    for key, value in arguments.items():
        with suppress(LookupError, TypeError):
            if "string" in functions[found[1]]["parameters"]["properties"][key]["type"]:
                continue
        with suppress(ValueError):
            arguments[key] = _from_json({"True": "true", "False": "false", "None": "null"}.get(value, value))
    return found[1], arguments


def gemma_declaration(tool: Json, quote: str) -> str:
    fields = _with_upper_case_types(tool["function"])
    return f"declaration:{fields.pop('name')}{_gemma_value(fields, quote)}"


def with_gemma_values(message: Json, quote: str) -> Json:
    """The message with the arguments of its calls, and the responses of tools, as text in Gemma's notation."""

    def written_call(name: str, arguments: Json) -> Json:
        values = {key: _gemma_value(value, quote) for key, value in arguments.items()}
        return {"type": "function", "function": {"name": name, "arguments": values}}

    def written_part(part: Json) -> Json:
        if part["type"] == "text":
            return part
        others = {key: part[key] for key in sorted(part) if key != "name"}
        fields = part["response"] if isinstance(part["response"], dict) else others
        return text_part(f"{part.get('name', '')}{_gemma_value(fields, quote)}")

    written = dict(message)
    if "tool_calls" in message:
        written["tool_calls"] = [written_call(**call["function"]) for call in message["tool_calls"]]
    if "content" in message:
        written["content"] = list(map(written_part, message["content"]))
    return written


def _gemma_value(value: Any, quote: str) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma_value(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_gemma_value(item, quote) for item in value) + "]"
    return f"{quote}{value}{quote}" if isinstance(value, str) else json.dumps(value)


def _with_upper_case_types(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: item.upper() if key == "type" and item in _JSON_TYPES else _with_upper_case_types(item)
            for key, item in value.items()
        }
    return list(map(_with_upper_case_types, value)) if isinstance(value, list) else value
