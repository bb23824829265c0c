import struct
import zlib
from random import Random

import numpy as np
import pytest

from featherlite import Interpreter, LanguageModel, Limits
from featherlite.schema import content_digest, load_model
from featherlite.schema.bundles.language import load_bundle
from featherlite.schema.bundles.litertlm import SectionKind
from featherlite.schema.encoding.protobuf import Message
from featherlite.system.file_copies import MappedCopy
from fuzzing.bundles import bundle_mutant
from fuzzing.language import deflated, litertlm, message, task
from fuzzing.trial import Trial
from support.language import ids, saying, scripted
from support.tiny_graphs import chain

PADDING = bytes(1 << 20)  # so that the file is mapped
GOOD = saying("ok")


def with_tokenizer(section):
    return litertlm({"prefill_decode": scripted("ok")}, tokenizer=(SectionKind.ZLIB_TOKENIZER_JSON, section))


DAMAGED = {
    "ends before its header": GOOD[:20],
    "a header runs from byte 32": GOOD[:100],
    "a section runs from byte": GOOD[:-100],
    "version 2.0": GOOD[:8] + struct.pack("<I", 2) + GOOD[12:],
    "runs past the end": saying("ok", message((7, "text"))[:-1]),
    "does not end": saying("ok", b"\x08" + b"\xff" * 20),
    "unknown kind 7": saying("ok", b"\x0f"),
    "at most 1048576": saying("ok", message((7, "x" * (1 << 20)))),
    "cannot be unpacked": with_tokenizer(bytes([9]) + bytes(30)),
    "does not unpack to the 2 bytes": with_tokenizer(struct.pack("<Q", 2) + zlib.compress(bytes(1 << 20))),
    "does not unpack to the 3 bytes": with_tokenizer(deflated(b"abc")[:-3]),
    "limit unpacked_bytes": with_tokenizer(struct.pack("<Q", 2**63)),
    "limit compression_ratio": with_tokenizer(struct.pack("<Q", 10**9)),
    "archive is damaged": task(scripted("ok"), None, b"")[:-30],
}


@pytest.mark.parametrize("words", DAMAGED)
def test_a_damaged_bundle_is_named_with_its_fault(words, tmp_path):
    (path := tmp_path / "m.litertlm").write_bytes(DAMAGED[words])
    with pytest.raises(ValueError, match=f"m.litertlm: .*{words}"):
        LanguageModel(path)


def test_the_models_of_a_mapped_bundle_open_by_path_and_share_no_plans(tmp_path):
    (path := tmp_path / "m.litertlm").write_bytes(
        litertlm({"prefill_decode": chain(3), "embedder": chain(1)}) + PADDING
    )
    main, other = load_model(path / "prefill_decode"), load_model(path / "embedder")
    assert isinstance(main.content.obj, MappedCopy)
    assert content_digest(other) != content_digest(main) == content_digest(load_model(path / "prefill_decode"))
    assert Interpreter(path / "prefill_decode", backend="reference").run([[1, 2]]).tolist() == [[4, 8]]
    assert other.content == chain(1)
    with pytest.raises(ValueError, match=r"2 models: 'prefill_decode', 'embedder'.*m.litertlm/prefill_decode"):
        Interpreter(path)
    assert load_model(GOOD).content == scripted("ok")


def test_a_task_bundle_is_mapped_too(tmp_path):
    (path := tmp_path / "m.task").write_bytes(b"\0\0" + task(scripted("ok"), PADDING, b""))
    assert isinstance(load_bundle(path, Limits()).model.content.obj, MappedCopy)
    for name in ("", "prefill_decode", "TF_LITE_PREFILL_DECODE"):
        assert load_model(path / name).content == scripted("ok")


def test_models_that_text_does_not_need_are_left_unread():
    content = litertlm({"vision_encoder": b"damaged", "prefill_decode": scripted("ok")})
    assert load_bundle(content, Limits()).unused_models == ("vision_encoder",)
    assert [piece.token for piece in LanguageModel(content, backend="reference").generate(np.array(ids(">")))] == ids(
        "ok"
    )


def test_protocol_buffers_as_their_encoding_guide_has_them():
    fields = Message(bytes.fromhex("089601 120774657374696e67 1a03089601 3206038e029ea705 3001 3d00000000 1a021001"))
    assert (fields.numbers(1), fields.text(2), fields.numbers(6)) == ([150], "testing", [3, 270, 86942, 1])
    assert (fields.message(3).numbers(1), fields.message(3).numbers(2), fields.text(1)) == ([150], [1], "")


def test_mutant_bundles_are_answered_or_refused():
    trials = [Trial(bundle_mutant(Random(seed)), "reference") for seed in range(20)]
    assert [problem for trial in trials for problem in trial.problems] == []
    assert {"refused", "invoked"} <= {trial.reached for trial in trials}
