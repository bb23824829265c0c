"""The command line's commands as functions. Keywords are its options, and results hold what `--json` prints."""

from .tools.accuracy import evaluate
from .tools.benchmark import bench
from .tools.comparison import compare
from .tools.inspection import inspect
from .tools.jobs import batch
from .tools.running import run

__all__ = ["batch", "bench", "compare", "evaluate", "inspect", "run"]
