"""What a model found, as rows of a table."""

from collections.abc import Sequence

from ...models.tasks.answers import (
    Class,
    Detection,
    Finding,
    Keypoint,
    KeypointDetection,
    MaskDetection,
    Picture,
    RotatedDetection,
    Segment,
    Summary,
)

_MOST_KEYPOINTS = 40  # a face's mesh has hundreds

_Row = Sequence[object]


def tabulate(found: Sequence[Finding]) -> tuple[list[_Row], str]:
    """The rows, and the alignment of their cells. The findings are all of one kind."""
    is_cut = isinstance(found[0], Keypoint) and len(found) > _MOST_KEYPOINTS and found[0].label.endswith(" 0")
    shown = found[: _MOST_KEYPOINTS // 4] if is_cut else found
    rows = [row for finding in shown for row in _rows(finding)]
    rows += [("", "", f"and {len(found) - len(shown)} more", "(--json lists them all)")] * is_cut
    aligns = {Keypoint: "><<<", Picture: "<<<", Summary: "<<<"}
    return rows, next((align for kind, align in aligns.items() if isinstance(found[0], kind)), ">><")


def _rows(found: Finding) -> list[_Row]:
    match found:
        case Detection(number, label, score):
            points = found.keypoints if isinstance(found, KeypointDetection) else ()
            return [
                (f"{score:.3f}", f"#{number}", f"{label}  " * bool(label) + _place(found)),
                *(("", "", f"  {point.score:.3f}  {point.label}  ({point.x:g}, {point.y:g})") for point in points),
            ]
        case Class(number, label, score):
            return [(f"{score:.4f}", f"#{number}", label or "")]
        case Segment(number, label, share):
            return [(f"{share:.1%}", f"#{number}", label or "")]
        case Keypoint(person, label, score, x, y):
            return [(f"{score:.3f}", f"person {person}", label, f"({x:g}, {y:g})")]
        case Picture(label, width, height):
            return [(label, f"{width}x{height}", f"min {found.min:.4g}  max {found.max:.4g}")]
        case Summary():
            return [(found.output, f"{found.type}{list(found.shape)}", _figures(found))]


def _place(found: Detection) -> str:
    if isinstance(found, RotatedDetection):
        return " ".join(f"({x:g}, {y:g})" for x, y in found.corners) + f"  turned {found.angle:g} degrees"
    mask = f"  mask of {found.share:.1%}" if isinstance(found, MaskDetection) else ""
    return "({:g}, {:g}) to ({:g}, {:g})".format(*found.box) + mask


def _figures(summary: Summary) -> str:
    if summary.values is not None:
        return "  ".join(f"{value:.6g}" if isinstance(value, float) else repr(value) for value in summary.values)
    if summary.max is None:
        return ""
    return f"min {summary.min:.4g}  max {summary.max:.4g} at {summary.argmax}  mean {summary.mean:.4g}"
