"""OpenAI's requests and responses as JSON values, apart from how they travel."""

import base64
import json
import time
import uuid
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...models.language.answer import Answer, Piece, ScoredToken
from ...models.language.embedding import Embedder
from ...models.language.messages import Json
from ...models.language.model import LanguageModel
from ...models.language.text import PromptTooLongError

Results = Generator[Json | None, None, None]
"""One response, or the chunks of a stream. None comes between steps, where the work may be abandoned."""

_MOST_ALTERNATIVES = 20  # these three limits are OpenAI's
_MOST_TEXTS = 2048
_LEAST_LOGPROB = -9999.0
_MOST_STOPS = 64
# These would change the answer, so any value but the neutral one is refused. Other unknown fields are ignored.
_UNSUPPORTED = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "functions": [],
    "modalities": ["text"],
}
_KINDS: Mapping[type, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 500: "server_error"}


class ApiError(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = _ERROR_TYPES.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


@dataclass(frozen=True)
class Api:
    models: Mapping[str, LanguageModel | Embedder]  # by name
    created: int = field(default_factory=lambda: int(time.time()))

    def describe(self, name: str) -> Json:
        self._model(name)
        return {"id": name, "object": "model", "created": self.created, "owned_by": "featherlite"}

    def chat_completions(self, request: Json) -> Results:
        model = self._model(name := _field(request, "model", str, required=True))
        if not isinstance(model, LanguageModel):
            raise ApiError(400, f"{name!r} makes embeddings, and cannot chat. Use /v1/embeddings.", "model")
        is_streamed = _field(request, "stream", bool)
        wants_usage = _field(_field(request, "stream_options", dict) or {}, "include_usage", bool)
        with _start_answer(model, request) as answer:
            reply = _Reply(answer, one_call=_field(request, "parallel_tool_calls", bool) is False)
            head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}
            wants_logprobs = bool(request.get("logprobs"))

            def choice(key: str, pieces: list[Piece], finish_reason: str | None = None, **more: Any) -> list[Json]:
                logprobs = {"content": list(map(_logprob, pieces)), "refusal": None} if wants_logprobs else None
                message = reply.message(pieces, is_delta=key == "delta") | more
                return [{"index": 0, key: message, "logprobs": logprobs, "finish_reason": finish_reason}]

            if not is_streamed:
                yield from (None for _ in reply.read())
                choices = choice("message", reply.pieces, reply.finish_reason, role="assistant")
                yield {**head, "object": "chat.completion", "choices": choices, "usage": reply.usage}
                return
            head["object"] = "chat.completion.chunk"
            yield {**head, "choices": choice("delta", [], role="assistant", content="")}
            for piece in reply.read():
                has_news = piece.text or piece.thought or piece.tool_calls or wants_logprobs
                yield {**head, "choices": choice("delta", [piece])} if has_news else None
            yield {**head, "choices": choice("delta", [], reply.finish_reason)}
            if wants_usage:
                yield {**head, "choices": [], "usage": reply.usage}

    def embeddings(self, request: Json) -> Results:
        model = self._model(name := _field(request, "model", str, required=True))
        if not isinstance(model, Embedder):
            raise ApiError(400, f"{name!r} generates text, and makes no embeddings. Use /v1/chat/completions.", "model")
        texts = [request["input"]] if isinstance(request.get("input"), str) else request.get("input")
        if not (isinstance(texts, list) and 0 < len(texts) <= _MOST_TEXTS and all(isinstance(t, str) for t in texts)):
            raise ApiError(400, f"input should be a string, or 1 to {_MOST_TEXTS} strings, and not token ids.", "input")
        if (encoding := _field(request, "encoding_format", str)) not in (None, "float", "base64"):
            raise ApiError(400, "encoding_format should be 'float' or 'base64'.", "encoding_format")
        if _field(request, "dimensions", int) not in (None, model.dimensions):
            raise ApiError(400, f"this model's vectors have {model.dimensions} dimensions.", "dimensions")
        truncate, tokens, data = bool(_field(request, "truncate", bool)), 0, []
        for index, text in enumerate(texts):
            try:
                tokens += len(model.tokenize(text, truncate=truncate))
            except ValueError as error:
                raise ApiError(400, f"input[{index}]: {error}", "input") from None
        for index, text in enumerate(texts):
            vector = model.embed(text, truncate=truncate)
            sent = (
                base64.b64encode(vector.astype("<f4").tobytes()).decode() if encoding == "base64" else vector.tolist()
            )
            data.append({"object": "embedding", "index": index, "embedding": sent})
            yield None
        yield {
            "object": "list",
            "data": data,
            "model": name,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }

    def _model(self, name: str) -> LanguageModel | Embedder:
        if name not in self.models:
            message = f"there is no model {name!r:.80}. This server has {', '.join(map(repr, self.models))}."
            raise ApiError(404, message, "model", "model_not_found")
        return self.models[name]


def _field(holder: Json, name: str, kind: type, required: bool = False) -> Any:
    value = holder.get(name)
    if not (type(value) is kind or (kind is float and type(value) is int) or (value is None and not required)):
        raise ApiError(400, f"{name} should be {_KINDS[kind]}.", name)
    return value


def _start_answer(model: LanguageModel, request: Json) -> Answer:
    for name, neutral in _UNSUPPORTED.items():
        if request.get(name) not in (None, neutral):
            raise ApiError(400, f"{name} is not supported. Leave it out.", name, "unsupported_parameter")
    messages = _field(request, "messages", list, required=True)
    if not (messages and all(isinstance(message, dict) for message in messages)):  # ids could hold special tokens
        raise ApiError(400, "messages should be an array of objects, with at least one.", "messages")
    if (tool_choice := request.get("tool_choice")) not in (None, "auto", "none"):
        raise ApiError(400, "tool_choice can only be 'auto' or 'none'.", "tool_choice", "unsupported_parameter")
    if not 0 <= (alternatives := _field(request, "top_logprobs", int) or 0) <= _MOST_ALTERNATIVES:
        raise ApiError(400, f"top_logprobs should be from 0 to {_MOST_ALTERNATIVES}.", "top_logprobs")
    if alternatives and not request.get("logprobs"):
        raise ApiError(400, "top_logprobs needs logprobs to be true.", "top_logprobs")
    if isinstance(stop := request.get("stop"), list) and len(stop) > _MOST_STOPS:
        raise ApiError(400, f"stop can have at most {_MOST_STOPS} strings.", "stop")
    limit_name = "max_tokens" if request.get("max_completion_tokens") is None else "max_completion_tokens"
    seed, effort = _field(request, "seed", int), _field(request, "reasoning_effort", str)
    try:
        return model.generate(
            messages,
            _field(request, limit_name, int),
            temperature=_field(request, "temperature", float),
            top_k=_field(request, "top_k", int),
            top_p=_field(request, "top_p", float),
            seed=None if seed is None else seed % 2**64,
            stop=stop,
            repetition_penalty=_field(request, "repetition_penalty", float),
            thinking=None if effort is None else effort != "none",
            tools=None if tool_choice == "none" else _field(request, "tools", list),
            schema=_schema(_field(request, "response_format", dict) or {"type": "text"}),
            logprobs=alternatives if _field(request, "logprobs", bool) else None,
        )
    except PromptTooLongError as error:
        raise ApiError(400, str(error), "messages", "context_length_exceeded") from None


def _schema(response_format: Json) -> Json | None:
    match response_format:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    message = "response_format should have the type 'text', 'json_object', or 'json_schema' with json_schema.schema."
    raise ApiError(400, message, "response_format")


class _Reply:
    """An answer as it is being read."""

    def __init__(self, answer: Answer, one_call: bool) -> None:
        self._answer, self._one_call = answer, one_call
        self.pieces: list[Piece] = []
        self._calls_sent = 0

    def read(self) -> Iterable[Piece]:
        for piece in self._answer:
            self.pieces.append(piece)
            yield piece
            if self._one_call and piece.tool_calls:
                return

    def message(self, pieces: list[Piece], is_delta: bool) -> Json:
        """The whole message, or a delta that has only the fields that these pieces add to."""
        text, thought = "".join(piece.text or "" for piece in pieces), "".join(piece.thought for piece in pieces)
        calls = [self._call(call["function"], is_delta) for piece in pieces for call in piece.tool_calls]
        fields = {"content": text, "reasoning_content": thought, "tool_calls": calls}
        always = {} if is_delta else {"content": None if calls else "", "refusal": None}
        return always | {key: value for key, value in fields.items() if value}

    def _call(self, function: Json, is_delta: bool) -> Json:
        self._calls_sent += 1
        return {
            **({"index": self._calls_sent - 1} if is_delta else {}),
            "id": f"call_{uuid.uuid4().hex[:24]}",
            "type": "function",
            "function": {"name": function["name"], "arguments": json.dumps(function["arguments"], ensure_ascii=False)},
        }

    @property
    def finish_reason(self) -> str:
        if self._answer.ending in ("max_tokens", "context"):
            return "length"
        return "tool_calls" if any(piece.tool_calls for piece in self.pieces) else "stop"

    @property
    def usage(self) -> Json:
        prompt, made = self._answer.prompt_tokens, len(self.pieces)
        return {"prompt_tokens": prompt, "completion_tokens": made, "total_tokens": prompt + made}


def _logprob(piece: Piece) -> Json:
    def entry(token: ScoredToken) -> Json:
        return {"token": token.text, "logprob": max(token.logprob, _LEAST_LOGPROB), "bytes": list(token.bytes or b"")}

    assert piece.scored
    return {**entry(piece.scored), "top_logprobs": list(map(entry, piece.alternatives))}
