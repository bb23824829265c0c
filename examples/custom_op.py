"""Adds a custom op, and runs a model that uses it on many samples."""

import numpy as np

import featherlite
from featherlite.testing import SingleOpModel, TensorData

registry = featherlite.Registry()


@registry.custom("Softplus")
class Softplus(featherlite.Kernel):
    def prepare(self, node):
        node.output.resize(node.input(0).shape)

    def eval(self, node):
        node.output.array[...] = np.logaddexp(0, node.input(0).array)


# A real model would come from a converter. This writes one that has just the new op.
writer = SingleOpModel("Softplus", registry=registry)
writer.add_input(TensorData("float32", [2]))
writer.add_output("float32")

model = featherlite.Interpreter(model_content=writer.to_bytes(), registry=registry)
print("Softplus gives", model.run_many([[0, 1], [2, 3]]).astype(float).round(2).tolist())
