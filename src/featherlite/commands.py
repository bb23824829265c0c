"""The command line's commands as functions. Keywords are its options, and results hold what `--json` prints."""

from .models.settings import MissingOptionError
from .tools.commands.evaluate import evaluate
from .tools.commands.bench import bench
from .tools.commands.compare import compare
from .tools.commands.compile import compile
from .tools.commands.inspect import inspect
from .tools.commands.batch import batch
from .tools.commands.run import run

__all__ = ["MissingOptionError", "batch", "bench", "compare", "compile", "evaluate", "inspect", "run"]
