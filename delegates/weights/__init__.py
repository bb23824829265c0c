"""The one owner of constants: it makes each recipe of `ir/constants.py` once, for all who run the same file."""

from . import transforms  # noqa: F401  # recipes name its makers
from .store import Weights

__all__ = ["Weights"]
