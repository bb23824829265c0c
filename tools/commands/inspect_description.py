"""A model's description, as the lines that `inspect` prints."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...models.description import Description
from ...models.inputs.formats import InputFormat, SoundFormat
from ...models.inputs.pictures import COLOURS, PictureFormat, is_made_for_pictures
from ...models.inputs.sound import window_length
from ...models.settings import Fact, Source
from ...models.tasks.yolo import Yolo

_FEWEST_SAMPLES_SHOWN = 256  # for a shorter input, sound is not mentioned unless its rate is known


@dataclass(frozen=True)
class Item:
    subject: str  # the name of an input, or "outputs"
    name: str
    value: str | None  # None if it is unknown
    source: Source | None
    reason: str  # for an unknown value, the flags that would give it


def list_items(description: Description) -> Iterator[Item]:
    for port, form in description.inputs.items():
        if form.state:
            yield _item(port.name, "state", form.state, f"from output {form.state.value.name}")
        elif form.picture and (is_made_for_pictures(port) or form.session.settings.has_scaling):
            yield from _picture_items(port.name, form.picture)
        elif description.tokenizer.vocabulary and len(port.shape) in (1, 2):
            yield _item(port.name, "vocabulary", description.tokenizer.vocabulary)
        elif form.sound:
            yield from _sound_items(form, form.sound)
    task = description.task
    if task.value.name == "summary" and task.source != "flag":
        yield Item("outputs", "task", None, None, task.reason)
    else:
        yield _item("outputs", "task", task, task.value.name)
    if isinstance(task.value, Yolo):
        yield _item("outputs", "box units", task.value.units, needs="--box-units")
    if labels := description.labels:
        yield _item("outputs", "labels", labels, f"{len(labels.value.names)} in {labels.value.source}")


def _picture_items(name: str, picture: PictureFormat) -> Iterator[Item]:
    height, width = (side if side > 0 else "any" for side in picture.layout[:2])
    layout = f"{width} x {height} {COLOURS[picture.layout.channels]}, {picture.layout.order}"
    yield Item(name, "picture", layout, "graph", "from the input's shape")
    yield _item(name, "resize", picture.resize)
    yield _item(name, "pixel scaling", picture.scaling, needs="--preset, or --mean and --std")


def _sound_items(form: InputFormat, sound: SoundFormat) -> Iterator[Item]:
    name, is_short = form.port.name, 0 < (window_length(form.port) or 0) < _FEWEST_SAMPLES_SHOWN
    if sound.rate_input and not sound.rate:
        yield Item(name, "sample rate", "the sound's own", "graph", f"input {sound.rate_input.name} is told it")
    elif sound.rate or sound.preprocessor or not is_short:
        yield _item(name, "sample rate", sound.rate, needs="--sample-rate, if it takes sound")
    if sound.preprocessor:
        yield _item(name, "hop in samples", sound.hop, needs="--hop")


def _item(subject: str, name: str, fact: Fact[object] | None, text: str | None = None, needs: str = "") -> Item:
    if fact is None:
        return Item(subject, name, None, None, f"add {needs}")
    return Item(subject, name, text or str(fact.value), fact.source, fact.reason)
