"""Tries each preset on a classifier that does not say how its pixels are scaled, to help the user choose."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from ...models.inputs import Input
from ...models.inputs.feed import Progress
from ...models.inputs.scaling import presets_for
from ...models.predictor import Answers, Feed, Predictor
from ...models.session import Session
from ...models.settings import MissingOptionError, Preset
from ...models.tasks.answers import Class

_UNKNOWN = "the model does not say how its pixels are scaled"


def presets_to_try(feed: Feed) -> list[Preset]:
    """Empty unless the scaling of pixels is the only thing that is unknown."""
    forms, questions = feed.description.inputs.values(), set(feed.description.questions(feed.kinds))
    unscaled = {question: form.picture for form in forms for question in form.picture_questions()}
    picture = unscaled[min(questions)] if questions and questions <= unscaled.keys() else None
    return presets_for(picture.layout.channels) if picture else []


def ask_for_preset(tried_on: str, results: dict[Preset, str]) -> MissingOptionError:
    heading = f"{_UNKNOWN}. Add one of these, which were tried on {tried_on}, or give --mean and --std:"
    return MissingOptionError("\n".join([heading, *(f"  --preset {name:8}  {text}" for name, text in results.items())]))


def agreed_answers(
    predictor: Predictor, inputs: Sequence[Input], presets: Sequence[Preset], progress: Progress | None
) -> Iterator[Answers]:
    """Gives the classes that all the presets rank alike. If they differ on the best class of a frame, it asks."""
    session, streams = predictor.session, list[Iterator[Answers]]()
    for preset in presets:
        if streams and session.is_stateful:  # each preset needs a state of its own
            session = Session(bytes(session.model.content or b""), session.settings)
            session.notes = predictor.session.notes
        trial = Predictor(session, predictor.labels, preset)
        blocks = trial.answers(trial.feed(inputs), None if streams else progress)
        streams.append(answers[k : k + 1] for answers in blocks for k in range(len(answers)))
    for frame in zip(*streams, strict=True):
        rankings = [cast(list[Class], next(answers.predictions()).found) for answers in frame]
        differs = [len({each.number for each in place}) > 1 for place in zip(*rankings, strict=True)]
        if differs[0]:
            texts = (f"gives {best.score:.3f} for #{best.number} {best.label or ''}".rstrip() for best, *_ in rankings)
            raise ask_for_preset(frame[0].sources[0], dict(zip(presets, texts, strict=True)))
        session.notes.assume(f"{_UNKNOWN}, but every --preset gives the same class. Their lowest score is shown.")
        least_sure = min(range(len(frame)), key=lambda k: rankings[k][0].score)
        yield replace(frame[least_sure], most_found=[*differs, True].index(True))
