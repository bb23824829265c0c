"""Marks some of a test's cases as `thorough`, so that a plain `pytest` leaves them to .ci/run."""

import pytest


def thorough(values):
    """For `pytest.mark.parametrize`, with one argument."""
    return [pytest.param(value, marks=pytest.mark.thorough) for value in values]
