from dataclasses import replace

import numpy as np
import pytest

from featherlite.schema import ModelError, SparseLevel, Sparsity, decode_values, require_enough_data, unpack_bits
from support.builder import constant, spec

DIAGONAL = Sparsity((0, 1), (), (SparseLevel(2), SparseLevel(0, np.int32([0, 1, 2]), np.int32([0, 1]))))
CONSTANTS = {
    **{type: constant([1, 0, 1, 1, 0], type) for type in ("float32", "bool", "int4", "uint4", "int2")},
    "string": constant([b"a", b"bc"]),
    "sparse": spec("float32", 2, 2, data=np.zeros(8, np.uint8), sparsity=DIAGONAL),
}


@pytest.mark.parametrize("check", [require_enough_data, decode_values])
@pytest.mark.parametrize("name", CONSTANTS)
def test_a_constant_needs_its_last_byte(name, check):
    tensor = CONSTANTS[name]
    check(tensor)
    with pytest.raises(ModelError, match=r"its buffer has|does not hold 2 strings"):
        check(replace(tensor, data=tensor.data[:-1]))


@pytest.mark.parametrize(("type", "bits", "dtype"), [("int4", 4, "int8"), ("uint4", 4, "uint8"), ("int2", 2, "int8")])
def test_every_byte_unpacks(type, bits, dtype):
    fields = [(byte >> shift) % 2**bits for byte in range(256) for shift in range(0, 8, bits)]
    wanted = [field - 2**bits if dtype == "int8" and field >= 2 ** (bits - 1) else field for field in fields]
    packed = np.arange(256, dtype=np.uint8)
    for count in (0, 3, len(wanted)):
        values = unpack_bits(packed, type, count)
        assert (values.dtype, values.tolist()) == (dtype, wanted[:count])
    with pytest.raises(ValueError, match="need 257 bytes"):
        unpack_bits(packed, type, len(wanted) + 1)
