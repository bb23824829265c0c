"""The .tflite model itself: its records, and how they are read, checked and written."""

from .records import BlockQuantization, Quantization, TensorSpec

__all__ = ["BlockQuantization", "Quantization", "TensorSpec"]  # pickles of featherlite 0.1 may look for them here
