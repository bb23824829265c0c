"""Checks the messages and tools that a caller gives, and brings them into one form.

That form is LiteRT-LM's. A message's content is a list of parts, each `{"type": "text", "text": ...}` or
`{"type": "tool_response", "name": ..., "response": ...}`. The arguments of a tool call are a dict.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

Message = Mapping[str, Any]
Tool = Mapping[str, Any]
Json = dict[str, Any]

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}


def checked_messages(messages: Sequence[Message]) -> list[Json]:
    called: dict[str, str] = {}  # the function of each tool call so far, by the call's id
    checked = []
    for index, message in enumerate(messages):
        try:
            checked.append(_message(message, called))
        except ValueError as error:
            raise ValueError(f"messages[{index}]: {error}") from None
    return checked


def checked_tools(tools: Sequence[Tool] | None) -> list[Json]:
    if not isinstance(tools, list | tuple | None):
        raise ValueError(f"tools should be a list, not {type(tools).__name__}")
    return [{"type": "function", "function": _function(tool, "tool")} for tool in tools or ()]


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def text_of(message: Json) -> str:
    """All of a checked message's content as one string. A tool's response that is not a string becomes JSON."""
    values = (part["text"] if part["type"] == "text" else part["response"] for part in message.get("content", ()))
    return "".join(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values)


def _message(given: object, called: dict[str, str]) -> Json:
    if not (isinstance(given, Mapping) and isinstance(given.get("role"), str)):
        raise ValueError(f"a message should be like {{'role': 'user', 'content': 'Hello'}}, not {given!r:.80}")
    if given["role"] not in _ROLES:
        raise ValueError(f"there is no role {given['role']!r:.40}. Use 'system', 'user', 'assistant' or 'tool'.")
    message: Json = {key: value for key, value in given.items() if value is not None} | {"role": _ROLES[given["role"]]}
    if calls := message.pop("tool_calls", None):
        if message["role"] != "assistant" or not isinstance(calls, list | tuple):
            raise ValueError("tool_calls should be a list, in a message of the assistant")
        message["tool_calls"] = list(map(_tool_call, calls))
        called |= {str(call["id"]): call["function"]["name"] for call in message["tool_calls"] if "id" in call}
    if "content" not in message:
        if not calls:
            raise ValueError("it has no 'content'")
    elif message["role"] == "tool":
        message["content"] = _tool_parts(message, called.get(str(message.get("tool_call_id"))))
    else:
        message["content"] = _text_parts(message["content"])
    return message


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _is_response_part(part: object) -> bool:
    return isinstance(part, Mapping) and "response" in part and (part.get("type") == "tool_response" or "name" in part)


def _text_parts(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [text_part(content)]
    parts = content if isinstance(content, list | tuple) else [content]
    if not all(map(_is_text_part, parts)):
        raise ValueError(
            "its content should be a string, or a list of parts like {'type': 'text', 'text': 'Hello'}. "
            "Pictures and sound are not supported."
        )
    return [text_part(part["text"]) for part in parts]


def _tool_parts(message: Json, called: str | None) -> list[Json]:
    """`called` is the function whose call the message refers to, if it refers to one."""
    content, name = message["content"], called or message.get("name")
    parts = content if isinstance(content, list | tuple) and content else [content]
    if all(map(_is_response_part, parts)):
        return [{**part, "type": "tool_response"} for part in parts]
    if isinstance(content, str) or all(map(_is_text_part, parts)):
        if called is None:
            return _text_parts(content)
        content = text_of({"content": _text_parts(content)})
    return [{"type": "tool_response", **({"name": name} if name else {}), "response": content}]


def _function(given: object, kind: str) -> Json:
    function = given.get("function", given) if isinstance(given, Mapping) else None
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str) and function["name"]):
        raise ValueError(
            f"a {kind} should be like {{'type': 'function', 'function': {{'name': 'add', ...}}}}, not {given!r:.80}"
        )
    return dict(function)


def _tool_call(given: Any) -> Json:
    function = _function(given, "tool call")
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):  # as OpenAI's API has them
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    if not isinstance(arguments, Mapping):
        raise ValueError(f"the arguments of a tool call should be a dict or a JSON object, not {arguments!r:.80}")
    call = {"type": "function", "function": {"name": function["name"], "arguments": dict(arguments)}}
    return {"id": given["id"], **call} if given.get("id") else call
