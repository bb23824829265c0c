"""What a model's outputs mean: classes, boxes, masks or poses, and failing those a summary."""

from collections.abc import Sequence

from ..labels import Labels
from ..session import Port, Session
from ..settings import TaskName
from .classes import Classes
from .masks import Masks
from .poses import Poses
from .ssd import Ssd
from .summary import Summaries
from .task import Task
from .yolo import YoloV5, YoloV8

__all__ = ["Task", "choose_task"]

# The surest signs come first.
_TASKS: dict[TaskName, type[Task]] = {
    task.name: task for task in (Ssd, YoloV8, YoloV5, Poses, Masks, Classes, Summaries)
}


def choose_task(session: Session, outputs: Sequence[Port], labels: Labels | None) -> Task:
    """The task that the settings name, or the first whose signs the model shows."""
    if name := session.settings.task:
        return _TASKS[name](session, outputs, labels)
    return next(task for kind in _TASKS.values() if (task := kind(session, outputs, labels)).is_likely())
