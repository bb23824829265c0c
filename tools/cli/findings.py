"""Prints what a model found."""

import sys
from collections.abc import Sequence

from ...models.predictor import Answers, Prediction
from ...models.tasks.answers import (
    Centroid,
    Class,
    Detection,
    Embedding,
    Finding,
    Keypoint,
    KeypointDetection,
    MaskDetection,
    Picture,
    RotatedDetection,
    Segment,
    Summary,
)
from ...models.tasks.summary import MOST_VALUES_LISTED, Summaries
from ...models.tasks.vectors import Classes
from ..output.plain import printable
from .terminal import say, table

_MOST_KEYPOINTS = 40  # a face's mesh has hundreds

_Row = Sequence[object]


class Printer:
    """Prints at most `most` frames. It holds back the first, which gets a heading only if another follows."""

    def __init__(self, most: int = sys.maxsize) -> None:
        self.most, self.count = most, 0
        self.hint = ""
        self._first: Prediction | None = None

    def add(self, answers: Answers, is_saved: bool) -> None:
        before, self.count, task = self.count, self.count + len(answers), answers.task
        if task.is_worth_drawing and answers.views and not is_saved:
            self.hint = "add --output result.png to see this drawn"
        elif isinstance(task, Summaries) and task.to_try and not task.is_doubtful:
            self.hint = f"if the outputs are more than plain numbers, try {task.to_try}"
        if before >= self.most:
            return
        self.flush()
        shown = answers[: self.most - before]
        if before and len(shown) > 1 and (texts := _in_bulk(shown)):
            sys.stdout.write("".join(map("{}:\n{}".format, map(printable, shown.sources), texts)))
            return
        for prediction in shown.predictions():
            if self.count == 1:
                self._first = prediction
            else:
                self._show(prediction)

    def flush(self) -> None:
        if self._first:
            self._show(self._first)
        self._first = None

    def _show(self, prediction: Prediction) -> None:
        if has_heading := self.count > 1:
            say(f"{prediction.source}:", "bold")
        if prediction.found:
            rows, align = _tabulate(prediction.found)
            table([("", *row) if has_heading else row for row in rows], "<" * has_heading + align)
        else:
            say("  " * has_heading + f"nothing scores {prediction._task.threshold:g} or more (--threshold)")


def _in_bulk(answers: Answers) -> list[str] | None:
    """The text for each frame, for the two kinds of answer that long tables give. It makes no object for a finding."""
    task, values = answers.task, [answers.outputs[port.name] for port in answers.task.outputs]
    if isinstance(task, Classes):
        numbers, scores, count = task.ranking(values)
        widths = [len(str(number)) + 1 for number in numbers.max(axis=1).tolist()]
        names = {
            number: f"  {printable(task.label(number, count) or '')}".rstrip()
            for number in set(numbers.ravel().tolist())
        }
        return [
            "".join(
                [f"  {score:.4f}  {f'#{number}':>{width}}{names[number]}\n" for number, score in zip(*row, strict=True)]
            )
            for width, *row in zip(widths, numbers.tolist(), scores.tolist(), strict=True)
        ]
    if isinstance(task, Summaries) and len(values) == 1 and values[0].dtype.kind in "fiu":
        [port], [frames] = task.outputs, values
        if 0 < frames[0].size <= MOST_VALUES_LISTED:
            start = printable(f"  {port.name}  {port.tensor.type}{list(frames.shape[1:])}").replace("%", "%%")
            pattern = start + ("  %.6g" if frames.dtype.kind == "f" else "  %d") * frames[0].size + "\n"
            return [pattern % tuple(row) for row in frames.reshape(len(frames), -1).tolist()]
    return None


def _tabulate(found: Sequence[Finding]) -> tuple[list[_Row], str]:
    """The rows, and the alignment of their cells. The findings are all of one kind."""
    is_cut = isinstance(found[0], Keypoint) and len(found) > _MOST_KEYPOINTS and found[0].label.endswith(" 0")
    shown = found[: _MOST_KEYPOINTS // 4] if is_cut else found
    rows = [row for finding in shown for row in _rows(finding)]
    rows += [("", "", f"and {len(found) - len(shown)} more", "(--json lists them all)")] * is_cut
    aligns = {Keypoint: "><<<", Picture: "<<<", Summary: "<<<", Embedding: "<<"}
    return rows, next((align for kind, align in aligns.items() if isinstance(found[0], kind)), ">><")


def _rows(found: Finding) -> list[_Row]:
    match found:
        case Detection(number, label, score):
            points = found.keypoints if isinstance(found, KeypointDetection) else ()
            return [
                (f"{score:.3f}", f"#{number}", f"{label}  " * bool(label) + _place(found)),
                *(("", "", f"  {point.score:.3f}  {point.label}  ({point.x:g}, {point.y:g})") for point in points),
            ]
        case Centroid(number, label, score, x, y):
            return [(f"{score:.3f}", f"#{number}", f"{label}  " * bool(label) + f"({x:g}, {y:g})")]
        case Embedding(length, norm, similarities):
            cosines = ((f"{each.cosine:.4f}", f"cosine similarity with {each.source}") for each in similarities)
            return [("embedding", f"length {length}  norm {norm:.4g}"), *cosines]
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
    largest = f"  largest at {', '.join(map(str, summary.largest))}" if summary.largest else ""
    return f"min {summary.min:.4g}  max {summary.max:.4g} at {summary.argmax}  mean {summary.mean:.4g}{largest}"
