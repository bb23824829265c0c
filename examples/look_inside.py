"""Shows where each op of the demo model runs, and reads the tensor that it writes."""

from pathlib import Path

import numpy as np

from featherlite import Interpreter

model = Interpreter(Path(__file__).parents[1] / "models/shapes.tflite", experimental_preserve_all_tensors=True)
model.run(np.random.default_rng(0).random(model.get_input_details()[0]["shape"]))
for node, op, backend in model.plan():
    [output] = model._get_op_details(node)["outputs"]  # LiteRT has this method too, under the same name
    values = model.get_tensor(output)
    print(f"node {node}: {op:16} on {backend}, shape {values.shape}, from {values.min()} to {values.max()}")
