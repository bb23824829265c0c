"""`batch`: one model over many files, on all cores or on a cluster, in a results file that can be resumed."""

from .batch import Batch, batch

__all__ = ["Batch", "batch"]
