"""`featherlite compare`."""

from typing import Annotated, Any

from ..commands.compare import Comparison, Difference, compare
from ..comparing.layer_losses import LayerLoss
from .options import AsJson, Inputs, Model, with_settings
from .parser import Exit, Option
from .terminal import progress_bar, say, show_json, show_notes, table

_DIVERGING_SHOWN = 10
_LAYERS_SHOWN = 5
_ADVICE = {
    "clipping": "Its range is too narrow for these inputs: calibrate on data like them.",
    "coarse steps": "Its steps are wide for its values: calibrate without outliers, or give it 16 bits.",
    "weights": "Its weights or its arithmetic lose it: quantize per channel, or leave it in float. "
    "If the loss is large, check that both files come from the same training.",
}
_LONGEST_NAME = 40
_DIVERGED = 3  # the exit status


@with_settings()
def command(
    model: Model,
    inputs: Inputs = None,
    against: Annotated[
        list[str] | None,
        Option(
            metavar="OTHER",
            help="The second way: a back end, a rounding, litert-reference, litert-optimized, litert-xnnpack, another "
            "model, or a .npz of tensors by name. Repeat it to combine them. Default: the reference back end.",
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(help="The relative error to allow. Default: none for integers, 0.0001 for floats, 0.25 between models."),
    ] = None,
    every_tensor: Annotated[bool, Option("--all", help="List every tensor and layer.")] = False,
    check: Annotated[bool, Option("--check", help=f"Exit with status {_DIVERGED} if any tensor diverges.")] = False,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Run one input two ways, and name the first op at which they diverge.

    Against a quantized model, also rank its layers by their own loss, over all the inputs and folders given.
    """
    with progress_bar("comparing") as progress:
        against = against or ["reference"]
        result = compare(model, *inputs or (), against=against, tolerance=tolerance, progress=progress, **settings)
    if as_json:
        show_json(result)
    else:
        _show(result, every_tensor)
        _show_layers(result.layers, every_tensor)
        show_notes(result)
    if check and result.first:
        raise Exit(_DIVERGED)


def _show(result: Comparison, every_tensor: bool) -> None:
    table([("left", result.left), ("right", result.right)], "<<")
    say()
    count = len(result.tensors)
    diverging = [tensor for tensor in result.tensors if tensor.diverges]
    shown = [t for t in result.tensors if every_tensor or t.is_output or t in diverging[:_DIVERGING_SHOWN]]
    header = "node", "op", "differing", "max error", "in steps", "relative", "", "tensor"
    table(map(_row, shown), "><>>>><<", header)
    if len(shown) < count:
        say(f"({count - len(shown)} more with --all)", "dim")
    say()
    if (first := result.first) and first.is_fused:
        say(f"No op diverges by itself, but output {first.tensor!r} does in an ordinary run, which fuses ops.", "bold")
    elif first:
        say(
            f"The first to diverge is node {first.node} ({first.op}); {len(diverging)} of {count} tensors do.",
            "bold",
        )
    elif any(tensor.differing for tensor in result.tensors):
        say(
            f"No tensor diverges: all {count} are within a relative error of {result.tolerance:g}.",
            "bold",
        )
    else:
        say(f"No tensor diverges: all {count} are identical.", "bold")


def _show_layers(layers: list[LayerLoss], every_layer: bool) -> None:
    if not layers:
        return
    say()
    say("What each layer of the quantized model loses by itself:", "bold")
    shown = layers if every_layer else layers[:_LAYERS_SHOWN]
    header = "node", "op", "relative", "mostly from", "clipped", "float values", "its range", "tensor"
    table(map(_layer_row, shown), "><><><<<", header)
    if len(shown) < len(layers):
        say(f"({len(layers) - len(shown)} more with --all)", "dim")
    if cause := layers[0].cause:
        say(f"Node {layers[0].node} ({layers[0].op}) loses the most. {_ADVICE[cause]}")


def _layer_row(loss: LayerLoss) -> tuple[object, ...]:
    ranges = ("{:.3g} to {:.3g}".format(*ends) if ends else "" for ends in (loss.float_range, loss.quantized_range))
    error, clipped = f"{loss.relative_error:.2g}", f"{loss.clipped * 100:.2g}%"
    return loss.node, loss.op, error, loss.cause or "", clipped, *ranges, _shortened(loss.tensor)


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]


def _row(found: Difference) -> tuple[object, ...]:
    return (
        found.node,
        found.op,
        f"{found.differing * 100:.3g}%",
        f"{found.max_error:.3g}",
        "" if found.max_steps is None else f"{found.max_steps:g}",
        f"{found.relative_error:.2g}",
        "diverges" * found.diverges,
        _shortened(found.tensor) + (" (output, fused)" if found.is_fused else " (output)" * found.is_output),
    )
