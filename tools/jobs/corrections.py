"""The models whose answers differ from those of the first release, whose results files can still be resumed."""

from ...models.predictor import Predictor
from ...models.settings import Notes
from ...models.tasks import Task
from ...schema import Subgraph

_FIRST_TASKS = ("classes", "ssd", "yolov5", "yolov8", "mask", "pose", "summary")
_JUDGED_BY_VALUES = ("classes", "yolov5", "yolov8")


def correction(predictor: Predictor) -> str | None:
    """Why the first release's rows for this job would be wrong beside new ones, if they would.

    A task that it chose and we no longer would is not here, as the rows themselves show that.
    """
    session, task = predictor.session, predictor.usual_task
    settings = session.settings
    if any(map(_has_corrected_arithmetic, session.model.subgraphs)):
        return "FULLY_CONNECTED now follows its quant_spec and its weights' block_shape"
    if task.name not in _FIRST_TASKS:
        return f"the outputs are now read as --task {task.name}"
    if task.name in ("classes", "ssd") and any(port.metadata.calibration for port in task.outputs):
        return "scores are now calibrated as the model's metadata says"
    if session.export and not _was_read_alike(task):
        return "the model's Ultralytics metadata is now followed"
    if task.takes_earlier_mask:
        return "the input's fourth channel is now left empty"
    if _is_newly_recognized(task):
        return f"the outputs are now read as {task.name} in another way"
    if task.name in _JUDGED_BY_VALUES and not settings.task and _task_on_random_data(predictor) == "summary":
        return f"the outputs are no longer taken for {task.name}"
    return None


def _has_corrected_arithmetic(subgraph: Subgraph) -> bool:
    has_block_shape = any(t.block_quantization and t.block_quantization.block_shape for t in subgraph.tensors)
    return any(op.op == "FULLY_CONNECTED" and (op.options.quant_spec or has_block_shape) for op in subgraph.operators)


def _was_read_alike(task: Task) -> bool:
    settings, export = task.settings, task.session.export
    assert export
    if task.name == "yolov8":
        return export.task == "detect" and not export.is_detr and (task.is_possible() or bool(settings.task))
    is_scaled_alike = settings.has_scaling or bool(task.picture_input and task.picture_input.quantization)
    return is_scaled_alike and (settings.resize or task.resize) == (settings.resize or "stretch")


def _is_newly_recognized(task: Task) -> bool:
    if not task.outputs or task.name in ("ssd", "summary"):
        return False
    port = task.outputs[0]
    if not port.tensor.spec.shape and not task.settings.task:
        return True
    if task.name != "mask":
        return False
    last_op, is_float = task.session.last_op(port), port.tensor.dtype.kind == "f"
    if last_op == "ARG_MAX":
        return is_float
    has_plain_channels = len(port.shape) < 4 or bool({1, 3} & {port.shape[1], port.shape[3]})
    return has_plain_channels and last_op not in ("SOFTMAX", "LOGISTIC") and not task.settings.task


def _task_on_random_data(predictor: Predictor) -> str | None:
    session = predictor.session
    if predictor.usual_task.name == "classes" and (predictor.labels or not predictor.usual_task.layout):
        return None
    notes, session.notes = session.notes, Notes()
    try:
        return next(predictor.predict([])).task
    except (ValueError, RuntimeError):  # some models refuse random data; the files will tell
        return None
    finally:
        session.notes = notes
