import io

import numpy as np
import pytest

from featherlite.commands import batch, run
from featherlite.models.settings import MissingOptionError
from featherlite.schema.metadata.standard import TensorMetadata, TokenizerMetadata
from support.answers import described, predict
from support.builder import GraphBuilder, spec
from support.commands import mirror, save

WORDS = "<PAD> 0\n<START> 1\n<UNKNOWN> 2\na 3\nwonderful 5\nfilm 4\nisn't 6\n\x85 7\n"
IDS = mirror((1, 6), "int32")


def splitting_at(pattern):
    tokenizer = TokenizerMetadata("Regex", "vocab.txt", pattern)
    return mirror((1, 6), "int32", files={"vocab.txt": WORDS.encode()}, tokenizer=tokenizer)


def ids(model, text, **settings):
    return predict(model, text, **settings).outputs["y"][0].tolist()


def test_a_sentence_is_classified_through_the_vocabulary_in_the_metadata():
    net = GraphBuilder()
    feelings = net.add(np.float32([[0, 0]] * 5 + [[0, 9]] + [[0, 0]] * 2))
    each = net.op("GATHER", feelings, spec("int32", 1, 6, name="ids"), out=spec("float32", 1, 6, 2, name="each"))
    mean = net.op("MEAN", each, np.int32([1]), out=spec("float32", 1, 2, name="mean"))
    model = described(
        net,
        [net.op("SOFTMAX", mean, out=spec("float32", 1, 2, name="y"), beta=1.0)],
        {"vocab.txt": WORDS.encode(), "labels.txt": b"negative\npositive"},
        inputs=(TensorMetadata(tokenizer=TokenizerMetadata("Regex", "vocab.txt", r"[^\w\']+")),),
    )
    best = predict(model, "a wonderful film").found[0]
    assert (best.label, best.score) == ("positive", pytest.approx(0.8176, abs=1e-4))


def test_words_are_split_lowered_padded_and_cut():
    model = splitting_at(r"[^\w\']+")
    assert ids(model, "Isn't it WONDERFUL?") == [1, 6, 2, 5, 0, 0]
    assert ids(model, "film") == [1, 4, 0, 0, 0, 0]
    assert ids(model, "a\u0300 film") == ids(model, "\xe0 film") == [1, 4, 0, 0, 0, 0]
    assert ids(model, "[5,4,3,2,1,0]") == [5, 4, 3, 2, 1, 0]
    with pytest.raises(MissingOptionError, match=r"9 tokens, and the model takes 5. To cut it short, add --truncate"):
        run(model, "a " * 9)
    assert ids(model, "a " * 9, truncate=True) == [1, 3, 3, 3, 3, 3]
    assert "means nothing" in run(model, "quel navet").warnings[0]


def test_a_file_holds_a_text_or_its_numbers_and_a_missing_one_is_no_sentence(tmp_path):
    model = splitting_at(" ")
    assert ids(model, save(tmp_path / "a.txt", "a film")) == [1, 3, 4, 0, 0, 0]
    assert ids(model, save(tmp_path / "b.txt", "1,2,3,4,5,6\n")) == [1, 2, 3, 4, 5, 6]
    with pytest.raises(ValueError, match="cannot open my review"):
        run(model, "my review.txt")


def test_a_pattern_that_could_run_for_ever_is_refused():
    with pytest.raises(ValueError, match="only one class of characters"):
        run(splitting_at("(a+)+b"), "a film")


def test_a_model_without_a_vocabulary_asks_for_one(tmp_path):
    for model, text in ((IDS, "a film"), (IDS, "wonderful"), (IDS, "any good?"), (mirror((1, 6)), "a film")):
        with pytest.raises(MissingOptionError, match=r"add --vocabulary FILE.*add --tokenizer"):
            run(model, text)
    saved = save(tmp_path / "words.txt", "\ufeff" + WORDS.replace("\n", "\r\n"))
    assert ids(IDS, "a film", vocabulary=saved) == [1, 3, 4, 0, 0, 0]
    with pytest.raises(ValueError, match="line 2 is not a word and its number"):
        run(IDS, "a film", vocabulary=b"<PAD> 0\nfilm\n")


def test_a_batch_knows_its_vocabulary_by_content(tmp_path):
    text, words, out = save(tmp_path / "a.txt", "a film"), tmp_path / "words", tmp_path / "out.jsonl"
    assert batch(IDS, text, output=out, workers=1, vocabulary=save(words, WORDS)).errors == 0
    with pytest.raises(ValueError, match="other settings"):
        batch(IDS, text, output=out, workers=1, vocabulary=save(words, WORDS + "new 8"))


def bert(kind, file):
    net, names = GraphBuilder(), ("segment_ids", "input_ids", "input_mask")
    inputs = [net.add(spec("int32", 1, 9, name=name)) for name in names]
    joined = net.op("CONCATENATION", *inputs, out=spec("int32", 3, 9, name="y"), axis=0)
    return described(net, [joined], {"words": file}, tokenizer=TokenizerMetadata(kind, "words"))


def test_bert_gets_word_pieces_a_mask_and_segments():
    model = bert("Bert", b"[PAD]\n[UNK]\n[CLS]\n[SEP]\ncafe\n##s\n,\nc\n##afe\n")
    assert predict(model, "Cafés,cafex 東").outputs["y"].tolist() == [
        [0] * 9,
        [2, 4, 5, 6, 1, 1, 3, 0, 0],
        [1] * 7 + [0] * 2,
    ]


def test_sentence_pieces_are_put_between_berts_marks():
    sentencepiece, file = pytest.importorskip("sentencepiece"), io.BytesIO()
    options = {"vocab_size": 7, "model_type": "word", "control_symbols": ["[CLS]", "[SEP]"], "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(["a a film"]), model_writer=file, **options)
    assert predict(bert("SentencePiece", file.getvalue()), "A film").outputs["y"][1].tolist() == [3, 5, 6, 4] + [0] * 5


def test_a_string_input_takes_a_sentence_as_it_is():
    net = GraphBuilder()
    model = net.to_bytes(net.add(spec("string", 1, name="text")))
    assert predict(model, "A film, 2=3").outputs["text"].tolist() == [b"A film, 2=3"]


def test_a_folder_of_texts_is_frames(tmp_path):
    for number, text in enumerate(["a film", "wonderful"]):
        save(tmp_path / f"{number}.txt", text)
    assert [each.outputs["y"][0, 1] for each in run(splitting_at(" "), tmp_path).predictions] == [3, 5]


def test_a_word_with_an_accent_is_found_in_a_given_vocabulary(tmp_path):
    assert ids(IDS, "a café film", vocabulary=save(tmp_path / "v.txt", f"{WORDS}café 8\n")) == [1, 3, 8, 4, 0, 0]
