"""Test one op at a time, through a real flatbuffer and the real loader."""

from .tools.single_op import SingleOpModel
from .tools.tensor_data import TensorData
from .tools.tolerances import assert_close, quantization_step, table_tolerance

__all__ = ["SingleOpModel", "TensorData", "assert_close", "quantization_step", "table_tolerance"]
