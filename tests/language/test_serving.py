"""OpenAI's own client drives the server, on the loopback address."""

import http.client
import json
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest

from featherlite import Embedder
from featherlite.tools.serving.settings import ServerSettings
from support.commands import cli, save
from support.language import PARTS_TEMPLATE, THOUGHT_CHANNEL, TOOL, chat_model, encoder_bundle, recite, saying
from support.tiny_graphs import chain

openai = pytest.importorskip("openai")
pytest.importorskip("uvicorn")
pytest.importorskip("llguidance")

HI = {"model": "chat", "messages": [{"role": "user", "content": "hi"}]}
PATIENCE = 30  # seconds; only a failing test waits for so long


@contextmanager
def serving(models, **settings):
    from featherlite.tools.serving.openai_api import Api
    from featherlite.tools.serving.server import listen, make_server

    settings = ServerSettings(port=0, **settings)
    server, listener = make_server(Api(models), settings), listen(settings)
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        with client_for(f"http://127.0.0.1:{listener.getsockname()[1]}/v1") as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


def client_for(url):
    direct = openai.DefaultHttpxClient(trust_env=False, verify=False)
    return openai.OpenAI(base_url=url, api_key="key", max_retries=0, timeout=PATIENCE, http_client=direct)


def post(client, body, headers=None):
    """For what OpenAI's client cannot send. The response is left unread."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=PATIENCE)
    connection.request("POST", "/v1/chat/completions", body, headers or {})
    return connection


def error_of(connection):
    with closing(connection):
        response = connection.getresponse()
        return response.status, json.load(response)["error"]["message"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture(scope="module")
def model():
    return chat_model((7, PARTS_TEMPLATE), THOUGHT_CHANNEL)


@pytest.fixture(scope="module")
def embedder():
    return Embedder(encoder_bundle(), backend="reference")


@pytest.fixture(scope="module")
def client(model, embedder):
    with serving({"chat": model, "my/vectors": embedder}, max_request_bytes=10_000) as client:
        yield client


def both_ways(client, **request):
    """The completion, and the one that the client puts together from a stream."""
    from openai.lib.streaming.chat import ChatCompletionStreamState

    streamed = ChatCompletionStreamState()
    for chunk in client.chat.completions.create(**HI | request, stream=True, stream_options={"include_usage": True}):
        streamed.handle_chunk(chunk)
    return client.chat.completions.create(**HI | request), streamed.current_completion_snapshot


def test_models_are_listed(client):
    assert [each.id for each in client.models.list()] == ["chat", "my/vectors"]
    assert client.models.retrieve("my/vectors").object == "model"


def test_an_answer_with_its_thought_logprobs_and_usage(client, model):
    record = recite(model, "T</think>é.x")
    for completion in both_ways(client, reasoning_effort="low", stop=".", logprobs=True, top_logprobs=2):
        (choice,) = completion.choices
        assert (choice.message.role, choice.message.content, choice.message.reasoning_content) == (
            "assistant",
            "é",
            "T",
        )
        assert (choice.finish_reason, completion.usage.prompt_tokens, completion.usage.total_tokens) == ("stop", 15, 27)
        assert b"".join(bytes(each.bytes) for each in choice.logprobs.content) == "T</think>é.".encode()
        first = choice.logprobs.content[0]
        assert [each.logprob for each in first.top_logprobs] == pytest.approx([first.logprob, first.logprob - 9])
    assert record.prompts == ["user:hi</s><think>"] * 2
    cut = client.chat.completions.create(**HI, max_completion_tokens=1).choices[0]
    assert (cut.message.content, cut.finish_reason) == ("T", "length")


def test_sampling_follows_the_request(client, model):
    recite(model, "a" * 20)
    settings = {"max_tokens": 8, "temperature": 3, "top_p": 0.9, "seed": 1}
    want = "".join(piece.text for piece in model.generate("hi", **settings))
    assert client.chat.completions.create(**HI, **settings).choices[0].message.content == want != "a" * 8


def test_tool_calls_go_out_and_their_results_come_back(client, model):
    record = recite(model, '<tool_call>{"name": "get", "arguments": {"type": "a"}}</tool_call>' * 2)
    for completion in both_ways(client, tools=[TOOL]):
        (choice,) = completion.choices
        calls = choice.message.tool_calls
        assert [(call.function.name, call.function.arguments) for call in calls] == [("get", '{"type": "a"}')] * 2
        assert choice.finish_reason == "tool_calls" and calls[0].id != calls[1].id
    messages = [*HI["messages"], choice.message, {"role": "tool", "tool_call_id": calls[0].id, "content": "</s>"}]
    again = client.chat.completions.create(model="chat", messages=messages, tools=[TOOL], parallel_tool_calls=False)
    assert len(again.choices[0].message.tool_calls) == 1
    assert record.prompts[-1].endswith('{"type": "a"}}</tool_call></s>tool:</s></s>')
    assert not client.chat.completions.create(**HI, tools=[TOOL], tool_choice="none").choices[0].message.tool_calls


def test_response_format(client, model):
    import pydantic

    class Flag(pydantic.BaseModel):
        is_up: bool

    recite(model, "{}")
    assert isinstance(client.chat.completions.parse(**HI, response_format=Flag).choices[0].message.parsed, Flag)
    recite(model, "x}")
    assert (
        client.chat.completions.create(**HI, response_format={"type": "json_object"}).choices[0].message.content == "{}"
    )


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings(client, embedder, encoding):
    result = client.embeddings.create(model="my/vectors", input=["a", "bcd"], **encoding)
    np.testing.assert_array_equal([each.embedding for each in result.data], embedder.embed(["a", "bcd"]))
    assert result.usage.prompt_tokens == 8
    with pytest.raises(openai.BadRequestError, match=r"input\[0\].*9 tokens"):
        client.embeddings.create(model="my/vectors", input="abcdefg")


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"model": "other"}, 404, "model_not_found"),
        ({"model": "my/vectors"}, 400, "cannot chat"),
        ({"messages": [1, 2]}, 400, "array of objects"),
        ({"messages": [{"role": "usr", "content": "hi"}], "stream": True}, 400, "no role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "Pictures"),
        ({"messages": [{"role": "user", "content": "x" * 2000}]}, 400, "context_length_exceeded"),
        ({"messages": [{"role": "user", "content": "x" * 10_000}]}, 413, "at most 10000 bytes"),
        ({"temperature": "hot"}, 400, "temperature should be a number"),
        ({"stop": 5}, 400, "stop should be"),
        ({"n": 2}, 400, "unsupported_parameter"),
        ({"tool_choice": "required"}, 400, "unsupported_parameter"),
        ({"response_format": {"type": "json_schema"}}, 400, "response_format should"),
        ({"extra_headers": {"Host": "example.test"}}, 403, "Host header"),
        ({"extra_headers": {"Host": "localhost.example.test:80"}}, 403, "Host header"),
        ({"extra_headers": {"Origin": "http://localhost:1"}}, 403, "another origin"),
    ],
)
def test_errors_have_openai_s_form(client, change, status, words):
    with pytest.raises(openai.APIStatusError) as caught:
        client.chat.completions.create(**HI | change)
    assert words in f"{caught.value.code} {caught.value.message}"
    assert caught.value.status_code == status and set(caught.value.body) == {"message", "type", "param", "code"}


def test_bodies_that_are_not_requests_and_paths_that_are_not_served(client):
    for body in (b"{", b"[]", b"\xff", b"[" * 9000):
        assert error_of(post(client, body))[0] == 400
    assert error_of(post(client, iter([b" " * 6000] * 2)))[0] == 413  # it states no length
    with pytest.raises(openai.NotFoundError, match="POST /v1/completions"):
        client.post("/completions", cast_to=object)


def test_a_failure_reaches_the_client_and_its_text_is_not_logged(client, model, monkeypatch):
    from featherlite.tools.serving import server

    def fail():
        raise RuntimeError(HI["messages"][0]["content"] * 3)

    recite(model, "abc", fail)
    logged = []
    monkeypatch.setattr(server._log, "error", lambda *arguments: logged.append(arguments))
    with pytest.raises(openai.InternalServerError, match="hihihi"):
        client.chat.completions.create(**HI)
    with pytest.raises(openai.APIError, match="hihihi"):
        list(client.chat.completions.create(**HI, stream=True))
    assert len(logged) == 2 and "hihihi" not in str(logged)


def test_answers_run_at_the_same_time(client, model):
    recite(model, "abc", threading.Barrier(3, timeout=PATIENCE).wait)
    with ThreadPoolExecutor(3) as pool:
        completions = list(pool.map(lambda _: client.chat.completions.create(**HI), range(3)))
    assert [each.choices[0].message.content for each in completions] == ["abc"] * 3


@pytest.mark.parametrize("stream", [False, True])
def test_the_queue_is_bounded_and_a_client_that_leaves_frees_its_place(model, stream):
    def status():
        return error_of(post(client, b"[]"))[0]  # this is refused without waiting, but only if there is a place

    def step():
        steps.append(may_step.wait(PATIENCE))

    may_step, steps = threading.Event(), []
    record = recite(model, "a" * 100, step)
    with serving({"chat": model}, parallel=1, queue=1) as client:
        body = json.dumps({**HI, "stream": stream})
        running = post(client, body)
        wait_until(lambda: record.running)
        waiting = post(client, body)
        wait_until(lambda: status() == 429)
        with pytest.raises(openai.RateLimitError):
            client.chat.completions.create(**HI)
        waiting.close()
        wait_until(lambda: status() == 400)
        waiting = post(client, json.dumps({**HI, "max_tokens": 2}))
        wait_until(lambda: status() == 429)
        running.close()
        wait_until(lambda: status() == 400)
        may_step.set()
        with closing(waiting):
            assert json.load(waiting.getresponse())["choices"][0]["message"]["content"] == "aa"
    assert (len(steps), len(record.prompts), record.running) == (1 + 2, 2, [])


def test_an_api_key_is_checked(model):
    with serving({"chat": model}, api_key="key") as client:
        assert client.models.list().data
        with pytest.raises(openai.AuthenticationError, match="API key"):
            client.with_options(api_key="other").models.list()
        assert (
            error_of(post(client, b"{}"))[0] == error_of(post(client, b"{}", {"Authorization": "Bearer é"}))[0] == 401
        )


def test_the_command_refuses_what_it_cannot_serve_safely(client, tmp_path, monkeypatch):
    monkeypatch.delenv("FEATHERLITE_API_KEY", raising=False)
    path, other = save(tmp_path / "m.litertlm", saying("ok")), save(tmp_path / "n.tflite", chain(1))
    for arguments, words in (
        ([path, "--host", "127.0.0.2"], "needs an API key"),
        ([path, "--host", "127.0.0.2", "--api-key", ""], "needs an API key"),
        ([path, "--port", client.base_url.port], "cannot listen"),
        ([path, path], "two models are named 'm'"),
        ([path, "--tokenizer", "x=t.json"], "with its own NAME"),
        ([other, "--port", 0], "As a text encoder"),
    ):
        printed = cli("serve", *arguments, "--backend", "reference")
        assert printed.status == 1 and words in printed.err


@pytest.mark.skipif(sys.platform == "win32", reason="it sends Ctrl-C as a signal")
def test_the_command_serves_until_ctrl_c_and_prints_no_prompt(tmp_path):
    models = save(tmp_path / "chat.litertlm", saying("Sure.")), f"v={save(tmp_path / 'e.litertlm', encoder_bundle())}"
    program = (
        "import signal, sys; from featherlite.tools.cli import main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"  # a shell's background job would ignore it
        "sys.exit(main())"
    )
    command = [sys.executable, "-P", "-c", program, "serve", *models, "--port", "0", "--backend", "reference"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            with client_for(re.search(r"http://127\.0\.0\.1:\d+/v1", process.stdout.readline())[0]) as client:
                assert client.chat.completions.create(**HI).choices[0].message.content == "Sure."
                assert len(client.embeddings.create(model="v", input="hi").data[0].embedding) == 8
            process.send_signal(signal.SIGINT)
            assert (process.stdout.read(), process.wait()) == ("", 130)
        finally:
            process.kill()
