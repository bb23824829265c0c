"""A node's options as text, without those that are not set."""

from collections.abc import Mapping
from typing import Any

from ...kernels import Node
from ...schema import decode_flexbuffer, make_options
from ...schema.model.node_def import decode_node_def

_LONGEST_VALUE = 120
# What the schema's zero reads as, where that means "not set".
_UNSET = {"quantized_bias_type": "float32", "cell_clip": 0, "proj_clip": 0, "composite_attributes_format": 0}


def options_that_are_set(node: Node) -> dict[str, str]:
    if node.spec.is_custom:
        options = _decoded("custom_options", node.spec.custom_options, is_flex=node.op.startswith("Flex"))
    else:
        options, defaults = {}, make_options(node.op)
        for name, value in node.spec.options.items():
            if _is_set(name, value, defaults.get(name)) and not name.endswith("subgraph_index"):  # those are links
                options |= _decoded(name, value) if isinstance(value, bytes) else {name: value}
    texts = {name: f"{value:.7g}" if isinstance(value, float) else str(value) for name, value in options.items()}
    return {name: text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE) for name, text in texts.items()}


def _is_set(name: str, value: Any, default: Any) -> bool:
    if isinstance(default, int | float) and default:  # such as a dilation of 1
        return bool(value != default)
    return value is not False and value not in ("", b"", (), "NONE", "DEFAULT", _UNSET.get(name))


def _decoded(name: str, data: bytes, is_flex: bool = False) -> dict[str, Any]:
    """Composites and custom ops pack their options into bytes. The format is usually a FlexBuffer, but may be any."""
    try:
        options: Mapping[str, Any] = decode_node_def(data) if is_flex else decode_flexbuffer(data)
    except ValueError:
        return {name: f"{len(data)} bytes in an unknown format"}
    return {key: f"{len(value)} bytes" if isinstance(value, bytes) else value for key, value in options.items()}
