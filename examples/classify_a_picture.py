"""Runs the demo model on a picture, in two ways."""

from pathlib import Path

import numpy as np
from PIL import Image

from featherlite import Interpreter, commands

MODELS = Path(__file__).parents[1] / "models"

# The command reads the picture, scales it as the model's metadata says, and names the classes.
[prediction] = commands.run(MODELS / "shapes.tflite", MODELS / "star.png", top=1).predictions
print("The command says:", prediction.found[0].label)

# The interpreter takes arrays. This model has int8 inputs and outputs, and `run` converts both.
model = Interpreter(MODELS / "shapes.tflite")
_, height, width, _ = model.get_input_details()[0]["shape"]
pixels = np.asarray(Image.open(MODELS / "star.png").convert("RGB").resize((width, height)), np.float32)
scores = model.run(pixels[None] / 127.5 - 1)[0]  # it takes pixels from -1 to 1
print(f"The interpreter says: class {scores.argmax()}, with a score of {scores.max():.2f}")
assert scores.argmax() == prediction.found[0].number
