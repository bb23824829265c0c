"""Groups of tensor types that kernels accept."""

FLOATS = ("float32", "float16", "bfloat16", "float64")
COMPLEX = ("complex64", "complex128")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
EIGHT_BIT = ("int8", "uint8")
QUANTIZED = ("int8", "uint8", "int16")
INDICES = ("int32", "int64")
