"""Builds models of several graphs, for the ops that call or share something."""

import numpy as np

from featherlite.schema import (
    BUILTIN_OPS,
    Model,
    Operator,
    Signature,
    Subgraph,
    TensorSpec,
    encode_values,
    make_options,
    type_of,
    write_model,
)


class GraphBuilder:
    """Tensors are known by their index. Inputs are given as (type, shape), or as a type for a scalar."""

    def __init__(self, *inputs):
        self._tensors, self._operators, self._outputs = [], [], ()
        self.inputs = tuple(map(self._add, inputs))

    def constant(self, values):
        array = np.asarray(values)
        return self._add((type_of(array.dtype), array.shape), encode_values(array, type_of(array.dtype)))

    def op(self, name, inputs, *outputs, custom_options=b"", **options):
        """Inputs may be arrays, which become constants. Returns the one output, or a tuple of them."""
        inputs = tuple(k if type(k) is int else self.constant(k) for k in inputs)
        made = tuple(map(self._add, outputs))
        if name in BUILTIN_OPS:
            self._operators.append(Operator(name, inputs, made, make_options(name, **options)))
        else:
            self._operators.append(Operator(name, inputs, made, is_custom=True, custom_options=custom_options))
        return made[0] if len(made) == 1 else made

    def returning(self, *outputs):
        self._outputs = outputs
        return self

    def to_bytes(self, *others, keys=()):
        """The file, with this graph first. `keys` makes signatures of the first graphs, from x0.. to y0.."""
        graphs = [Subgraph(tuple(g._tensors), tuple(g._operators), g.inputs, g._outputs) for g in (self, *others)]
        signatures = (
            Signature(key, k, _numbered("x", graphs[k].inputs), _numbered("y", graphs[k].outputs))
            for k, key in enumerate(keys)
        )
        return write_model(Model(tuple(graphs), tuple(signatures)))

    def _add(self, description, data=None):
        type, shape = (description, ()) if isinstance(description, str) else description
        self._tensors.append(TensorSpec(f"tensor{len(self._tensors)}", type, tuple(shape), data=data))
        return len(self._tensors) - 1


def _numbered(prefix, tensors):
    return {f"{prefix}{position}": tensor for position, tensor in enumerate(tensors)}


def one_op(name, arrays, *outputs, **options):
    """A graph that gives these arrays, as inputs, to one op."""
    graph = GraphBuilder(*((type_of(array.dtype), array.shape) for array in arrays))
    made = graph.op(name, graph.inputs, *outputs, **options)
    return graph.returning(*(made if len(outputs) != 1 else [made]))
