"""From stages to a schedule: what runs together, in which bands of rows, on which thread, in what memory."""

from .schedule import Schedule

__all__ = ["Schedule"]
