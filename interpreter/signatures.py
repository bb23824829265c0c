"""Signature runners that featherlite 0.1 pickled name this module."""

from .api import SignatureRunner

__all__ = ["SignatureRunner"]
