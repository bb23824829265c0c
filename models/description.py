"""Everything that is known about a model's inputs and outputs before any input is read.

It comes from the user's flags, the model's metadata, its quantization and the structure of its graph, and never from
the data. What none of them says is left unknown, and `require` asks for it if the user's files need it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..system.records import record
from .files import File
from .inputs.features import Preprocessor
from .inputs.formats import InputFormat, SoundFormat
from .inputs.kinds import Kind
from .inputs.pictures import PictureFormat, layout_of
from .inputs.scaling import PRESETS, find_scaling
from .inputs.sound import window_length
from .inputs.text import Tokenizer
from .labels import Labels, packed_labels, read_labels
from .session import Port, Session
from .settings import Fact, MissingOptionError, Preset
from .state import find_state
from .tasks import Task, choose_task

_OTHER_LABELS = "Give others with --labels, or add --ignore-metadata."
_WITHOUT_METADATA = "To run without it, add --ignore-metadata."


@record
class Description:
    inputs: Mapping[Port, InputFormat]
    tokenizer: Tokenizer
    task: Fact[Task]
    labels: Fact[Labels] | None
    damage: Mapping[str, str]  # the parts of the metadata that cannot be used, each with what the user can do

    @property
    def state(self) -> dict[Port, Port]:
        """For each input that is state, the output that becomes its next value."""
        return {port: form.state.value for port, form in self.inputs.items() if form.state}

    def questions(self, given: Mapping[Port, Mapping[Kind, File | None]], for_answers: bool = True) -> list[str]:
        """What the user must still say. `given` has the kinds of file that each input gets, with one file of each."""
        found = [f"{problem.rstrip('.')}. {advice}" for problem, advice in self.damage.items()]
        found = [*found, *self.task.value.questions()] if for_answers else []
        for port, form in self.inputs.items():
            kinds = given.get(port, {})
            if "picture" in kinds or "video" in kinds:
                found += form.picture_questions()
            if sound := kinds.get("sound"):
                found += form.sound_questions(sound)
        told = [form.sound.rate_input for p, form in self.inputs.items() if form.sound and "sound" in given.get(p, {})]
        missing = [port for port, form in self.inputs.items() if not (port in given or form.state or port in told)]
        return found + self._questions_about(missing)

    def require(self, given: Mapping[Port, Mapping[Kind, File | None]], for_answers: bool = True) -> None:
        if questions := self.questions(given, for_answers):
            raise MissingOptionError("\n".join(questions))

    def _questions_about(self, missing: Sequence[Port]) -> list[str]:
        """An output is suggested as an input's state if it has the same shape and type, and the most similar name."""
        free, questions = list(self.task.value.outputs), []
        for port in missing:
            from difflib import SequenceMatcher

            alike = [output for output in free if (output.shape, output.tensor.type) == (port.shape, port.tensor.type)]
            question = f"Nothing was given for {port.name}. Add {port.name}=FILE"
            if alike and len(free) > 1:
                output = max(alike, key=lambda output: SequenceMatcher(None, port.name, output.name).ratio())
                free.remove(output)
                question += f". If it is state that the model hands back, add --state {port.name}={output.name}"
                others = [other.name for other in alike if other is not output]
                question += f", or name another output such as {others[0]}" if others else ""
            questions.append(f"{question}.")
        return questions


def describe(
    session: Session, labels: Labels | None = None, preset: Preset | None = None, not_state: Collection[Port] = ()
) -> Description:
    """`labels` stand in for --labels, and `preset` is tried where nothing says how pixels are scaled.

    `not_state` are inputs that are given files, though an output has their name.
    """
    settings, damage = session.settings, dict[str, str]()
    session.find_output_shapes()
    state = {port: output for port, output in find_state(session).items() if port not in not_state}
    handed_back = [output.value for output in state.values()]
    outputs = [port for port in session.outputs if port not in handed_back] or session.outputs
    if session.metadata_is_damaged:
        damage["the model's metadata is damaged"] = _WITHOUT_METADATA

    known: Fact[Labels] | None = None
    if labels or settings.labels is not None:
        known = Fact(labels or read_labels(File.read(settings.labels or "")), "flag", "--labels")
    try:
        if not known and (packed := packed_labels(session)):
            known = Fact(packed, "metadata", "packed in the model")
        task = choose_task(session, outputs, known.value if known else None)
        task.value.check_labels()
    except ValueError as error:
        if known and known.source == "flag":
            raise
        damage[f"the model's own labels cannot be used: {error}"] = _OTHER_LABELS
        known, task = None, choose_task(session, outputs, None)
    try:
        task.value.check_metadata()
    except ValueError as error:
        damage[str(error)] = _WITHOUT_METADATA

    preprocessor = None if settings.features is None else Preprocessor(settings)
    tokenizer, inputs = Tokenizer(session), {}
    for port in session.inputs:
        picture = _picture_format(session, port, task.value, preset)
        sound = SoundFormat.of(session, port, preprocessor) if preprocessor or window_length(port) else None
        inputs[port] = InputFormat(session, port, picture, sound, tokenizer, state.get(port), bool(state))
    return Description(inputs, tokenizer, task, known, damage)


def _picture_format(session: Session, port: Port, task: Task, tried: Preset | None) -> PictureFormat | None:
    if (layout := layout_of(port)) is None:
        return None
    chosen, usual = session.settings.resize, Fact(task.resize, "convention", f"usual for the task {task.name}")
    scaling = find_scaling(session, port, layout.channels, task.preset)
    if task.name == "yolox" and scaling and scaling.value == PRESETS["raw"]:
        # The releases that take pixels of 0 to 255 were trained on them as OpenCV reads them.
        scaling = replace(scaling, value=scaling.value._replace(is_bgr=True))
    return PictureFormat(
        layout,
        resize=Fact(chosen, "flag", "--resize") if chosen else usual,
        scaling=scaling or (Fact(PRESETS[tried], "convention", "") if tried else None),
        letterbox=task.letterbox,
        has_mask_channel=task.name == "mask" and layout.channels == 4,  # as in MediaPipe's hair segmenter
        keeps_size=task.name == "picture",
    )
