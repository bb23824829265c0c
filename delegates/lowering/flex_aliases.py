"""A Flex op that renames a builtin is lowered as that builtin."""

from ...kernels import Node
from ...kernels.parameters.state import FlexAliasParameters
from .builder import Builder
from .rules import can_lower, lower_node, rule


@rule(FlexAliasParameters, accepts=lambda _, parameters: can_lower(parameters.builtin))
def _lower_alias(builder: Builder, node: Node, parameters: FlexAliasParameters) -> None:
    if weights := parameters.weights:
        stored = builder.dense(builder.view(weights.source))
        builder.alias(weights.tensor, stored.restrided(weights.tensor.shape, weights.strides))
    lower_node(builder, parameters.builtin)
