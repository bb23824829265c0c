from pathlib import Path

import numpy as np

from demo_model.network import Network
from featherlite import Interpreter
from featherlite.commands import run
from support.commands import DEMO, STAR
from support.oracle import assert_matches_litert
from train_demo_model import held_out, make_model


def test_the_sample_is_a_star(backend):
    best = run(DEMO, STAR, backend=backend).predictions[0].found[0]
    assert (best.label, best.score > 0.9) == ("star", True)


def test_it_is_small_and_right_on_held_out_pictures():
    pictures, classes = held_out(150)
    interpreter = Interpreter(DEMO)
    assert Path(DEMO).stat().st_size < 50_000
    assert np.mean([interpreter.run(picture[None]).argmax() for picture in pictures] == classes) > 0.97


def test_litert_runs_it_to_the_same_bits(backend):
    picture = np.rint(held_out(1)[0] * 127).astype(np.int8)
    assert_matches_litert(Path(DEMO).read_bytes(), [picture], backend)


def test_the_export_computes_what_the_network_does():
    network, content = make_model(pictures=64, steps=2)
    picture = held_out(1)[0]
    odds = np.exp(network.activations(picture)[-1])
    np.testing.assert_allclose(Interpreter(model_content=content).run(picture), odds / odds.sum(), atol=0.02)


def test_the_gradients_are_those_of_the_loss():
    rng, (pictures, classes) = np.random.default_rng(0), held_out(2)
    network, pictures = Network.random(rng, 6), pictures.astype(float)
    network.weights, network.biases = ([x.astype(float) for x in side] for side in (network.weights, network.biases))

    def loss():
        logits = network.activations(pictures)[-1]
        return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[[0, 1], classes])

    for values, gradient in zip([*network.weights, *network.biases], network.gradients(pictures, classes), strict=True):
        before, nudge = loss(), rng.normal(0, 1e-8, values.shape)
        values += nudge
        np.testing.assert_allclose(loss() - before, (gradient * nudge).sum(), rtol=1e-2)
        values -= nudge
