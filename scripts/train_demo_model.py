"""Trains, quantizes and tests the demo model. It takes a few minutes on one core."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from demo_model.export import export
from demo_model.network import Network, train
from demo_model.shapes import LABELS, draw, draw_examples
from featherlite.interpreter import Interpreter
from featherlite.schema import Array

_TRAINING_PICTURES, _HELD_OUT_PICTURES, _CALIBRATION_PICTURES, _STEPS = 40_000, 2_000, 500, 8_000


def make_model(pictures: int, steps: int) -> tuple[Network, bytes]:
    rng = np.random.default_rng(0)
    inputs, classes = _examples(rng, pictures)

    def next_batch(size: int) -> tuple[Array, Array]:
        chosen = rng.integers(pictures, size=size)
        return inputs[chosen][..., rng.permutation(3)] * int(rng.choice([-1, 1])), classes[chosen]  # in other colours

    network = Network.random(rng, len(LABELS))
    train(network, next_batch, steps)
    return network, export(network, inputs[:_CALIBRATION_PICTURES])


def held_out(count: int) -> tuple[Array, Array]:
    return _examples(np.random.default_rng(1), count)


def _examples(rng: np.random.Generator, count: int) -> tuple[Array, Array]:
    pictures, classes = draw_examples(rng, count)
    return 2 * pictures - 1, classes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write shapes.tflite and star.png")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    network, content = make_model(_TRAINING_PICTURES, _STEPS)
    (folder / "shapes.tflite").write_bytes(content)
    star = draw("star", 192, 0.05j, 0.85, -np.pi / 2, np.array([255, 200, 40]), np.array([25, 45, 100]))
    Image.fromarray(np.rint(star).astype(np.uint8)).save(folder / "star.png", optimize=True)

    inputs, classes = held_out(_HELD_OUT_PICTURES)
    interpreter = Interpreter(model_content=content)
    in_float = network.activations(inputs)[-1].argmax(axis=1) == classes
    in_int8 = np.array([interpreter.run(picture[None]).argmax() for picture in inputs]) == classes
    print(
        f"{len(content)} bytes; on {len(classes)} held-out pictures: {in_float.mean():.2%} right in float32, ", end=""
    )
    print(f"{in_int8.mean():.2%} in int8")


if __name__ == "__main__":
    main()
