"""A Flex op that renames a builtin is lowered as that builtin."""

from ...kernels import Node
from ...kernels.parameters.twins import TwinParameters
from .builder import Builder
from .rules import can_lower, lower_node, rule


@rule(TwinParameters, accepts=lambda _, parameters: can_lower(parameters.twin))
def _lower_twin(builder: Builder, node: Node, parameters: TwinParameters) -> None:
    if weights := parameters.weights:
        stored = builder.dense(builder.view(weights.source))
        builder.alias(weights.tensor, stored.restrided(weights.tensor.shape, weights.strides))
    lower_node(builder, parameters.twin)
