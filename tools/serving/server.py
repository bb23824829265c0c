"""The HTTP side: who may ask, how much is taken on at once, and how results reach a client that may leave."""

import asyncio
import hmac
import json
import logging
import socket
import threading
import traceback
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ...models.language.messages import Json
from .openai_api import Api, ApiError, Results
from .settings import LOOPBACK, ServerSettings

_LOCAL_NAMES = (LOOPBACK, "localhost")
_UPLOAD_SECONDS = 30
_SHUTDOWN_SECONDS = 2
_log = logging.getLogger("uvicorn.error")


def listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise ValueError(f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # so that each token is sent at once
    return listener


def make_server(api: Api, settings: ServerSettings) -> uvicorn.Server:
    """Start it with `run([listen(settings)])`."""

    async def list_models(request: Request) -> Response:
        return _json({"object": "list", "data": list(map(api.describe, api.models))})

    async def describe_model(request: Request) -> Response:
        return _json(api.describe(request.path_params["name"]))

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = ApiError(error.status_code, f"{error.detail}: {request.method} {request.scope['path']:.80}")
        return _error_response(_as_api_error(error))

    workers = _Workers(settings)
    routes = [
        Route("/v1/models", list_models),
        Route("/v1/models/{name:path}", describe_model),
        Route("/v1/chat/completions", _Endpoint(api.chat_completions, workers, settings), methods=["POST"]),
        Route("/v1/embeddings", _Endpoint(api.embeddings, workers, settings), methods=["POST"]),
    ]
    app = Starlette(routes=routes, exception_handlers={ApiError: refuse, HTTPException: refuse})
    config = uvicorn.Config(
        _Guard(app, settings),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


@dataclass(frozen=True)
class _Guard:
    """Keeps out web pages, which a browser would let reach a local port, and clients without the API key."""

    app: ASGIApp
    settings: ServerSettings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope))
        await (_error_response(refusal) if refusal else self.app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> ApiError | None:
        host, key = headers.get("host", "").lower(), self.settings.api_key
        # On another address the server cannot know its own names. The key, which is then required, protects it.
        if self.settings.host == LOOPBACK and host.rsplit(":", 1)[0] not in _LOCAL_NAMES:
            return ApiError(403, f"the Host header should name {' or '.join(_LOCAL_NAMES)}.")
        if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
            return ApiError(403, "requests from web pages of another origin are not allowed.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if key and not (scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), key.encode())):
            return ApiError(401, "send this server's API key as `Authorization: Bearer KEY`.", code="invalid_api_key")
        return None


class _Workers:
    """Runs each request in a thread from start to end, so that answers overlap and are decoded together."""

    def __init__(self, settings: ServerSettings) -> None:
        self.requests = 0  # those that are being received, waiting or being answered
        self._free = asyncio.Semaphore(settings.parallel)
        self._threads = ThreadPoolExecutor(settings.parallel)

    async def run(self, results: Results) -> AsyncGenerator[Json, None]:
        """Closing this stops the thread after its current step. A client that reads slowly does not hold it up."""
        loop, is_abandoned = asyncio.get_running_loop(), threading.Event()
        outbox = asyncio.Queue[Json | ApiError | None]()

        def in_loop(function: Callable[..., None], *arguments: object) -> None:
            with suppress(RuntimeError):  # the server has shut down
                loop.call_soon_threadsafe(function, *arguments)

        def work() -> None:
            ending = None
            try:
                with closing(results):
                    for result in results:
                        if is_abandoned.is_set():
                            break
                        if result is not None:
                            in_loop(outbox.put_nowait, result)
            except Exception as error:
                ending = _as_api_error(error)
            finally:
                in_loop(self._free.release)
                in_loop(outbox.put_nowait, ending)

        await self._free.acquire()
        try:
            self._threads.submit(work)
            while (result := await outbox.get()) is not None:
                if isinstance(result, ApiError):
                    raise result
                yield result
        finally:
            is_abandoned.set()


@dataclass(frozen=True)
class _Endpoint:
    handle: Callable[[Json], Results]
    workers: _Workers
    settings: ServerSettings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.workers.requests >= self.settings.parallel + self.settings.queue:
            raise ApiError(429, "the server's queue is full. Try again shortly.", code="rate_limit_exceeded")
        self.workers.requests += 1
        try:
            with suppress(ClientDisconnect):
                request = await _read_json(Request(scope, receive), self.settings.max_request_bytes)
                async with asyncio.TaskGroup() as tasks:
                    responding = tasks.create_task(self._respond(request, scope, receive, send))
                    watching = tasks.create_task(_until_disconnect(receive))
                    watching.add_done_callback(lambda _: responding.cancel())
                    responding.add_done_callback(lambda _: watching.cancel())
        finally:
            self.workers.requests -= 1

    async def _respond(self, request: Json, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self.workers.run(self.handle(request))) as results:
            try:
                first = await anext(results)
            except ApiError as error:
                return await _error_response(error)(scope, receive, send)
            if first["object"] != "chat.completion.chunk":
                return await _json(first)(scope, receive, send)
            headers = {"Cache-Control": "no-cache"}
            await StreamingResponse(_events(first, results), 200, headers, "text/event-stream").stream_response(send)


async def _read_json(request: Request, most_bytes: int) -> Json:
    too_large = ApiError(413, f"a request may have at most {most_bytes} bytes (--max-request-bytes).")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in request.stream():
                if len(body) + len(chunk) > most_bytes:
                    raise too_large
                body += chunk
        value = json.loads(body)
    except TimeoutError:
        raise ApiError(408, f"the request did not arrive within {_UPLOAD_SECONDS} seconds.") from None
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"the request is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ApiError(400, "the request should be a JSON object.")
    return value


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _events(first: Json, others: AsyncIterator[Json]) -> AsyncIterator[str]:
    yield f"data: {json.dumps(first)}\n\n"
    try:
        async for chunk in others:
            yield f"data: {json.dumps(chunk)}\n\n"
    except ApiError as error:
        yield f"data: {json.dumps(error.body)}\n\n"
    else:
        yield "data: [DONE]\n\n"


def _as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ValueError):
        return ApiError(400, str(error))
    # The error's own text may quote a prompt, so only its client gets that.
    _log.error("%s in a request:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return ApiError(500, f"{type(error).__name__}: {error}")


def _json(value: Json, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")


def _error_response(error: ApiError) -> Response:
    response = _json(error.body, error.status)
    if error.status == 429:
        response.headers["Retry-After"] = "1"
    return response
