from collections import Counter

import numpy as np
import pytest

from featherlite import LanguageModel
from featherlite.models.language.sampling import Sampler
from featherlite.schema import write_model
from fuzzing.language import TinyLanguageModel, message
from support.language import expected_logits, ids, saying

LOGITS = np.log(np.array([0.1, 0.5, 0.15, 0.25], np.float32))
UNSET = dict.fromkeys(("temperature", "top_k", "top_p", "seed"))


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [0, 1, 0, 0]),
        ({"temperature": 0, "top_k": 3}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
        ({"temperature": 1}, [10, 50, 15, 25]),
        ({"temperature": 0.5}, [100, 2500, 225, 625]),
        ({"top_k": 2}, [0, 50, 0, 25]),
        ({"top_k": 99}, [10, 50, 15, 25]),
        ({"top_p": 0.8}, [0, 50, 15, 25]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"top_k": 3, "top_p": 0.8}, [0, 50, 0, 25]),
    ],
)
def test_tokens_come_as_often_as_they_should(settings, weights):
    sampler = Sampler(**UNSET | {"seed": 0} | settings)
    counts = Counter(sampler.pick(LOGITS) for _ in range(1000))
    assert set(counts) == set(np.flatnonzero(weights))
    np.testing.assert_allclose([counts[k] / 1000 for k in range(4)], np.divide(weights, sum(weights)), atol=0.045)


def test_a_wide_nucleus_is_found_whole():
    sampler = Sampler(**UNSET | {"top_p": 0.5, "seed": 0})
    assert 900 < max(sampler.pick(np.zeros(2000, np.float32)) for _ in range(100)) < 1000


@pytest.mark.parametrize(
    "setting",
    [
        *({"temperature": each} for each in (-1, np.nan, np.inf, 10**400)),
        {"top_k": 0},
        {"top_k": 1.5},
        {"top_p": 0},
        {"seed": -1},
    ],
)
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Sampler(**UNSET | setting)


def test_logits_that_are_not_numbers_are_an_error():
    with pytest.raises(RuntimeError, match="nan"):
        Sampler(**UNSET).pick(np.array([1, np.nan, 2], np.float32))


def test_greedy_is_the_default_and_a_seed_repeats_an_answer():
    model = LanguageModel(write_model(TinyLanguageModel().model()), backend="reference")

    def tokens(**settings):
        pieces = list(model.generate([5, 6], max_tokens=8, **settings))
        assert {piece.text for piece in pieces} == {None}
        return [piece.token for piece in pieces]

    greedy = tokens()
    assert greedy == expected_logits([5, 6, *greedy]).argmax(1)[1:-1].tolist()
    assert greedy != tokens(temperature=2, seed=1) == tokens(temperature=2, seed=1) != tokens(temperature=2, seed=2)


def test_a_suppressed_token_is_never_made():
    model = LanguageModel(saying("a", message((9, message((1, ids("a")[0]), (1, 10**6))))), backend="reference")
    assert next(model.generate(ids(">"))).token == 0
