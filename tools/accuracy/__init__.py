"""`evaluate`: how often a classifier is right on labelled samples, and where it goes wrong."""

from .evaluation import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
