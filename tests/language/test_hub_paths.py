"""Paths like hf://OWNER/REPO/FILE, against a mock of Hugging Face on this machine."""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from featherlite import Interpreter, LanguageModel, commands
from featherlite.schema import ModelError
from fuzzing import language as tiny
from support.language import saying, scripted

constants = pytest.importorskip("huggingface_hub.constants")
pytest.importorskip("tokenizers")

FILES = {
    "/me/tiny/resolve/main/cpu/chat.litertlm": saying("Sure."),
    "/me/tiny/resolve/v1/chat.litertlm": saying("Old."),
    "/me/tiny/resolve/main/bare.tflite": scripted("Bare."),
    "/me/tiny/resolve/main/tokenizer.json": tiny.tokenizer_json(),
}


@pytest.fixture
def requests(monkeypatch, tmp_path):
    """The method and the path of each request for a file."""
    seen = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if "/resolve/" in self.path:
                seen.append((self.command, self.path))
            content = FILES.get(self.path, b"")
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", ("1" if "/v1/" in self.path else "2") * 40)
            self.send_header("ETag", json.dumps(hashlib.sha256(content).hexdigest()))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(FILES.get(self.path, b""))

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        # The library has read its environment variables by now.
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield seen
        server.shutdown()


def said_by(path, **settings):
    model = LanguageModel(path, backend="reference", **settings)
    return "".join(piece.text for piece in model.generate(">", raw=True))


def test_a_file_is_downloaded_once_and_then_works_offline(requests, monkeypatch):
    path = "hf://me/tiny/cpu/chat.litertlm"
    assert said_by(path) == "Sure."
    assert list(Interpreter(f"{path}/prefill_decode", backend="reference").get_signature_list()) == ["decode"]
    assert commands.inspect(path, backend="reference").file_bytes == len(saying("Sure."))
    assert [method for method, _ in requests].count("GET") == 1
    requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert said_by(path) == "Sure." and not requests


def test_a_revision_and_a_tokenizer(requests):
    assert said_by("hf://me/tiny@v1/chat.litertlm") == "Old."
    assert said_by("hf://me/tiny/bare.tflite", tokenizer="hf://me/tiny/tokenizer.json") == "Bare."


def test_errors_name_the_path_and_no_other_path_is_downloaded(requests, monkeypatch):
    for path, words in [("hf://me/tiny", "OWNER/REPO/FILE"), ("me/tiny/bare.tflite", "cannot open")]:
        with pytest.raises(ModelError, match=words):
            LanguageModel(path)
    assert not requests
    with pytest.raises(ModelError, match=r"cannot download hf://me/tiny/missing\.tflite"):
        LanguageModel("hf://me/tiny/missing.tflite")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ModelError, match="pip install huggingface_hub"):
        LanguageModel("hf://me/tiny/bare.tflite")
