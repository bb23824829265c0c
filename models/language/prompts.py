"""Writes a conversation as the text that a model reads, and makes sure that none of it is left out."""

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ...schema.bundles.language import Affixes, ChatFormat
from ...system.caching import cached_property
from .messages import Json, text_of, text_part
from .tool_calls import call_syntax, gemma_declaration, with_gemma_values

if TYPE_CHECKING:
    from .templates import Template

_GEMMA_3_TYPES = ("gemma3", "gemma3n")
_NO_AFFIXES = Affixes("", "")
_TAG_ALLOWANCE = 4  # how many times as long as the longest prompt one with tags may be


class PromptWriter:
    """Uses the model's Jinja template. Without one, it follows the model's type, or the affixes of each role."""

    def __init__(self, chat: ChatFormat, most_characters: int) -> None:
        self._chat, self._most_characters, self._syntax = chat, most_characters, call_syntax(chat)
        self._is_function_gemma = chat.model_type == "function_gemma"
        self._is_gemma_3 = chat.model_type in _GEMMA_3_TYPES

    @property
    def has_format(self) -> bool:
        chat = self._chat
        return bool(chat.template or chat.affixes or chat.preamble) or self._is_function_gemma or self._is_gemma_3

    def write(self, messages: list[Json], tools: list[Json], variables: Mapping[str, object]) -> str:
        """The text up to where the answer begins. `messages` and `tools` are checked; `variables` go to a template."""
        takes_tools = self._is_function_gemma or (self._chat.template and not self._is_gemma_3)
        if not takes_tools and (tools or any(each["role"] == "tool" or "tool_calls" in each for each in messages)):
            raise ValueError(
                "tools, tool calls and tool messages are not supported for this model's chat format. "
                "Leave them out, or use a model such as Qwen or FunctionGemma."
            )
        if self._chat.template:
            return self._from_template(messages, tools, variables)
        if self._is_function_gemma:
            return self._for_function_gemma(messages, tools)
        return _for_gemma_3(messages) if self._is_gemma_3 else self._from_affixes(messages)

    def _from_affixes(self, messages: list[Json]) -> str:
        affixes = self._chat.affixes
        turns = (text_of(message).join(affixes.get(message["role"], _NO_AFFIXES)) for message in messages)
        return self._chat.preamble + "".join(turns) + affixes.get("assistant", _NO_AFFIXES).prefix

    def _for_function_gemma(self, messages: list[Json], tools: list[Json]) -> str:
        """The model's calls, the tools' responses and the answer that follows them all share one turn."""
        syntax = self._syntax
        messages = [with_gemma_values(message, syntax.quote) for message in messages]
        preface = [_trimmed(messages.pop(0))] if messages[0]["role"] == "system" else []
        if tools:
            declared = (gemma_declaration(tool, syntax.quote) for tool in tools)
            preface.append(
                "".join(f"<start_function_declaration>{each}<end_function_declaration>" for each in declared)
            )
        text = _gemma_turn("developer") + "\n\n".join(preface) + "<end_of_turn>\n" if preface else ""
        after_response = after_call = False
        for message in messages:
            if message["role"] == "tool":
                for part in message["content"]:
                    text += f"{syntax.response_start}response:{part['text']}<end_function_response>"
            elif after_call:
                raise ValueError("a message with tool_calls should be followed by the tool's message")
            else:
                if after_response and message["role"] != "assistant":
                    text += "<end_of_turn>\n"
                if not (after_response and message["role"] == "assistant"):
                    text += _gemma_turn(message["role"])
                text += _trimmed(message)
                for function in (call["function"] for call in message.get("tool_calls", ())):
                    arguments = ",".join(map(":".join, function["arguments"].items()))
                    text += f"{syntax.start}call:{function['name']}{{{arguments}}}{syntax.end}"
                text += "" if "tool_calls" in message else "<end_of_turn>\n"
            after_response, after_call = message["role"] == "tool", "tool_calls" in message
        return text + (syntax.response_start if after_call else "" if after_response else _gemma_turn("assistant"))

    @cached_property
    def _template(self) -> "Template":
        from .templates import Template  # token ids should not wait for the import of subprocess

        return Template(self._chat.template)

    def _from_template(self, messages: list[Json], tools: list[Json], variables: Mapping[str, object]) -> str:
        """Templates expect content in different forms, and most silently skip what they do not expect.

        So each form is tried on a copy of the conversation that has a tag in every message, tool call and tool.
        The first form for which all the tags come out is the one that the template understands.
        """
        from .templates import TemplateError

        def render(form: list[Json], declared: list[Any], most_characters: int) -> str:
            given = {"messages": form, "tools": declared or None, "add_generation_prompt": True}
            return self._template.render({**variables, **given}, most_characters + 1)

        tags = _Tags()
        tagged = [tags.in_message(message, f"messages[{index}]") for index, message in enumerate(messages)]
        tagged_tools = [tags.in_function(tool, "the tools") for tool in tools]
        failure, fewest_missing = None, list[str]()
        for trial, form in zip(self._forms(tagged, tagged_tools), self._forms(messages, tools), strict=True):
            try:
                text = render(tags.in_parts(trial[0]), trial[1], _TAG_ALLOWANCE * self._most_characters)
            except TemplateError as error:
                failure = error
                continue
            if len(text) > _TAG_ALLOWANCE * self._most_characters:
                return text  # the caller refuses it for its length
            if tags.of_parts not in text:
                if not (missing := tags.missing_from(text)):
                    return render(*form, self._most_characters)
                fewest_missing = min(fewest_missing or missing, missing, key=len)
        if failure and not fewest_missing:
            raise failure
        raise ValueError(
            f"the model's chat template leaves out {fewest_missing[0]}, so the model would not see it. "
            "Put that text in a user's message, or use a model whose template takes it."
        )

    def _forms(self, messages: list[Json], tools: list[Json]) -> Iterator[tuple[list[Json], list[Any]]]:
        """The conversation in each form that templates expect. LiteRT-LM's is first, and Hugging Face's is last."""
        declared: list[Any] = tools
        if self._is_function_gemma and not self._chat.template_writes_calls:
            messages = [with_gemma_values(message, self._syntax.quote) for message in messages]
            declared = [gemma_declaration(tool, self._syntax.quote) for tool in tools]
        yield messages, declared
        if any(message["role"] == "tool" or len(message.get("content", ())) != 1 for message in messages):
            yield [{**message, "content": [text_part(text_of(message))]} for message in messages], declared
            yield [_as_response(message) if message["role"] == "tool" else message for message in messages], declared
        yield [{**message, "content": text_of(message)} for message in messages], declared


class _Tags:
    """Adds numbers that are in no other text to copies of messages, and later finds which are in a prompt."""

    def __init__(self) -> None:
        self._stem = f"{int.from_bytes(os.urandom(5)):013}"
        self._places: dict[str, str] = {}  # by tag
        self.of_parts = f"{self._stem}-"
        """A template that prints this one has printed a list of parts where it expected a string."""

    def missing_from(self, text: str) -> list[str]:
        found = {self._stem + rest.partition("_")[0] + "_" for rest in text.split(self._stem)[1:]}
        return [place for tag, place in self._places.items() if tag not in found]

    def in_message(self, message: Json, place: str) -> Json:
        tagged = dict(message)
        if "content" in message:
            described = f"{place}, whose role is {message['role']!r}"
            tagged["content"] = [self._in_part(part, described) for part in message["content"]]
        if "tool_calls" in message:
            tagged["tool_calls"] = [
                self.in_function(each, f"the tool_calls of {place}") for each in message["tool_calls"]
            ]
        return tagged

    def in_function(self, holder: Json, place: str) -> Json:
        return {**holder, "function": {**holder["function"], "name": holder["function"]["name"] + self._new(place)}}

    def in_parts(self, messages: list[Json]) -> list[Json]:
        return [
            {**message, "content": [{**part, "tag": self.of_parts} for part in message["content"]]}
            if isinstance(message.get("content"), list)
            else message
            for message in messages
        ]

    def _in_part(self, part: Json, place: str) -> Json:
        if part["type"] == "text":
            # The tag goes last, because a template may drop the thought at the start of an earlier answer.
            return text_part(part["text"] + self._new(place)) if part["text"].strip() else part
        tag = self._new(place)
        return {**part, "response": {"tag": tag} if isinstance(part["response"], dict) else tag}

    def _new(self, place: str) -> str:
        self._places[tag := f"{self._stem}{len(self._places)}_"] = place
        return tag


def _as_response(message: Json) -> Json:
    named = {"name": message["name"]} if "name" in message else {}
    parts = [
        {"type": "tool_response", **named, "response": part["text"]} if part["type"] == "text" else part
        for part in message["content"]
    ]
    return {**message, "content": parts}


def _for_gemma_3(messages: list[Json]) -> str:
    """Gemma 3 has no system turn, so the system's text opens the turn that follows it."""
    texts = list(map(_trimmed, messages))
    if messages[0]["role"] == "system":
        if len(messages) == 1:
            raise ValueError("this model needs a user's message after the system message")
        messages, texts = messages[1:], [f"{text_of(messages[0])}\n\n{texts[1]}", *texts[2:]]
    turns = (f"{_gemma_turn(each['role'])}{text}<end_of_turn>\n" for each, text in zip(messages, texts, strict=True))
    return "".join(turns) + _gemma_turn("assistant")


def _gemma_turn(role: str) -> str:
    return f"<start_of_turn>{'model' if role == 'assistant' else role}\n"


def _trimmed(message: Json) -> str:
    return "".join(part["text"].strip() for part in message.get("content", ()))
