"""What a model's outputs mean: classes, boxes, masks, points or pictures, and failing those a summary."""

from collections.abc import Sequence

from ..labels import Labels
from ..session import Port, Session
from ..settings import TaskName
from .anchors import Anchors, Bodies, Faces, Palms
from .classes import Classes
from .heatmaps import Heatmaps
from .landmarks import Landmarks
from .masks import Masks
from .pictures import Depth, Pictures
from .poses import Poses
from .ssd import Ssd
from .summary import Summaries
from .task import MisfitError, Task
from .yolo import YoloEndToEnd, YoloV5, YoloV8
from .yolo_extras import YoloOriented, YoloPose, YoloSegment

__all__ = ["MisfitError", "Summaries", "Task", "choose_task"]

# The surest signs come first.
_TASKS: dict[TaskName, type[Task]] = {
    task.name: task
    for task in (
        *(Ssd, Anchors, Faces, Palms, Bodies),
        *(YoloSegment, YoloPose, YoloOriented, YoloEndToEnd, YoloV8, YoloV5),
        *(Poses, Landmarks, Heatmaps, Pictures, Depth, Masks, Classes),
        Summaries,
    )
}


def choose_task(session: Session, outputs: Sequence[Port], labels: Labels | None) -> Task:
    """The task that the settings name, or else the model itself, or else the first whose signs the model shows."""
    if name := session.settings.task:
        return _TASKS[name](session, outputs, labels)
    tasks = [kind(session, outputs, labels) for kind in _TASKS.values()]
    if export := session.export:
        named = [task for task in tasks if task.exported_as == export.task]
        return next((task for task in named if task.is_likely()), named[-1] if named else tasks[-1])
    if likely := next((task for task in tasks if task.is_likely()), None):
        return likely
    return Summaries(session, outputs, labels, choices=[task.name for task in tasks if task.is_possible()])
