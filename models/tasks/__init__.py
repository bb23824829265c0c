"""What a model's outputs mean: classes, an embedding, boxes, masks, points or a picture. Others get a summary."""

from collections.abc import Sequence

from ..labels import Labels
from ..session import Port, Session
from ..settings import Fact, TaskName
from .anchors import Anchors, Bodies, Faces, Palms
from .grids import Centroids, Heatmaps, Masks
from .landmarks import Landmarks, Poses
from .pictures import Depth, Pictures
from .ssd import Ssd
from .summary import Summaries
from .task import MisfitError, Task
from .vectors import Classes, Embeddings
from .yolo import YoloEndToEnd, YoloV5, YoloV8, YoloX
from .yolo_extras import YoloOriented, YoloPose, YoloSegment

__all__ = ["MisfitError", "Summaries", "Task", "choose_task"]

# The tasks with the firmest evidence come first.
_TASKS: dict[TaskName, type[Task]] = {
    task.name: task
    for task in (
        *(Ssd, Anchors, Faces, Palms, Bodies),
        *(YoloSegment, YoloPose, YoloOriented, YoloEndToEnd, YoloX, YoloV8, YoloV5),
        *(Poses, Landmarks, Pictures, Depth, Masks, Heatmaps, Centroids, Classes, Embeddings),
        Summaries,
    )
}


def choose_task(session: Session, outputs: Sequence[Port], labels: Labels | None) -> Fact[Task]:
    """The task that --task names, or else the one that the model's metadata names, or else one that is evident."""
    if name := session.settings.task:
        return Fact(_TASKS[name](session, outputs, labels), "flag", "--task")
    tasks = [kind(session, outputs, labels) for kind in _TASKS.values()]
    if (export := session.export) and (named := [task for task in tasks if task.exported_as == export.task]):
        task = next((task for task in named if task.is_evident()), named[-1])
        return Fact(task, "metadata", "from Ultralytics' metadata")
    if not export and (evident := next((task for task in tasks if task.is_evident()), None)):
        return Fact(evident, *evident.evidence)
    summaries = Summaries(session, outputs, labels, choices=[task.name for task in tasks if task.is_possible()])
    return Fact(summaries, "convention", "they get a summary" + f"; try {summaries.to_try}" * bool(summaries.to_try))
