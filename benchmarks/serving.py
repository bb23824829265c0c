"""Keeps a server busy with several clients, some of which disconnect midway, and checks every answer.

    python benchmarks/serving.py BUNDLE [--clients N] [--seconds N] [--threads N] [--peer PATH/TO/litert-lm]

An answer is right if it equals the one that the same server gave to the same question while it was otherwise idle.
The server listens on 127.0.0.1. Its memory is read from /proc, so this needs Linux.
"""

import argparse
import http.client
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_TOPICS = ("rivers", "bread", "the moon", "bicycles", "chess", "volcanoes", "bees", "glass")
_QUESTIONS = [form.format(topic) for topic in _TOPICS for form in ("Tell me about {}.", "Write a short poem on {}.")]
_ANSWER_TOKENS = 64
_SHARE_THAT_LEAVE = 0.25
_PATIENCE = 600  # seconds


class Result(NamedTuple):
    text: str
    tokens: int
    first_token_seconds: float
    is_whole: bool


@contextmanager
def _server(arguments: argparse.Namespace) -> Iterator[tuple[int, int]]:
    """Gives the port and the process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:
        environment = dict(os.environ)
        if arguments.peer:
            environment["LITERT_LM_DIR"] = home  # where it keeps its models
            subprocess.run([arguments.peer, "import", arguments.bundle, "m"], env=environment, check=True)
            (settings := Path(home, "config.json")).write_text(
                json.dumps({"default": {"cpu_thread_count": arguments.threads}})
            )
            command = [arguments.peer, "serve", "--config", str(settings)]
        else:
            command = ["featherlite", "serve", f"m={arguments.bundle}", "--threads", str(arguments.threads)]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        errors = subprocess.DEVNULL if arguments.peer else None  # it prints a traceback for each disconnect
        with subprocess.Popen(command, env=environment, stderr=errors) as process:
            try:
                while process.poll() is None and not _is_listening(port):
                    time.sleep(0.2)
                yield port, process.pid
            finally:
                process.terminate()


def _is_listening(port: int) -> bool:
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def _ask(port: int, question: str, leave_after: int | None = None) -> Result:
    request = {
        "model": "m",
        "messages": [{"role": "user", "content": question}],
        "max_completion_tokens": _ANSWER_TOKENS,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    texts, tokens, started, first = [], 0, time.perf_counter(), 0.0
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=_PATIENCE)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(request), {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            if response.status != 200:
                raise RuntimeError(f"status {response.status}: {response.read()!r}")
            for chunk in (json.loads(line[5:]) for line in response if line.startswith(b"data: {")):
                if "error" in chunk:
                    raise RuntimeError(chunk["error"])
                tokens = (chunk.get("usage") or {}).get("completion_tokens", tokens)
                if chunk["choices"] and (text := chunk["choices"][0]["delta"].get("content")):
                    texts.append(text)
                    first = first or time.perf_counter() - started
                if len(texts) == leave_after:
                    return Result("".join(texts), len(texts), first, is_whole=False)
    return Result("".join(texts), tokens, first, is_whole=True)


def _megabytes(process: int) -> int:
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) // 1000 if found else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--peer", help="LiteRT-LM's command (pip install litert-lm), to measure it instead")
    arguments = parser.parse_args()
    with _server(arguments) as (port, process), ThreadPoolExecutor(arguments.clients) as pool:
        expected = {question: _ask(port, question).text for question in _QUESTIONS}
        started = time.perf_counter()

        def client(seed: int) -> list[tuple[Result, str]]:
            choices, results = random.Random(seed), []
            while time.perf_counter() - started < arguments.seconds:
                question, leaves = choices.choice(_QUESTIONS), choices.random() < _SHARE_THAT_LEAVE
                results.append((_ask(port, question, choices.randint(1, 20) if leaves else None), expected[question]))
            return results

        clients, memory = [pool.submit(client, seed) for seed in range(arguments.clients)], []
        for _ in range(10):
            time.sleep(arguments.seconds / 10)
            memory.append(_megabytes(process))
        results = [each for future in clients for each in future.result()]
        seconds = time.perf_counter() - started
    wrong = sum(got.text != (want if got.is_whole else want[: len(got.text)]) for got, want in results)
    print(f"{len(results)} answers, {sum(not got.is_whole for got, _ in results)} left midway, {wrong} wrong")
    print(f"{sum(got.tokens for got, _ in results) / seconds:.1f} tokens a second, over {seconds:.0f} s")
    print(f"first token after {statistics.median(got.first_token_seconds for got, _ in results):.2f} s (median)")
    print("memory in MB, at each tenth of the time:", *memory)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
