"""Scheduling: what runs together, in which bands of rows, on which thread, in what memory."""

from .schedule import Jump, Label, Phase, Schedule

__all__ = ["Jump", "Label", "Phase", "Schedule"]
