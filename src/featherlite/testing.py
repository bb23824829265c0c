"""Test one op at a time, through a real flatbuffer and the real loader."""

from .tools.testing.single_op import SingleOpModel
from .tools.testing.single_op import TensorData
from .tools.testing.tolerances import assert_close, quantization_step, table_tolerance

__all__ = ["SingleOpModel", "TensorData", "assert_close", "quantization_step", "table_tolerance"]
