import pickle
from dataclasses import fields, replace
from pathlib import Path

from featherlite.schema import Limits, default_limits

# Limits(nesting=5), as pickled before there was a `packed_bytes`.
OLD_PICKLE = (
    b"ccopy_reg\n_reconstructor\n(cfeatherlite.schema.limits\nLimits\nc__builtin__\nobject\nNtR(dVrank\nI64\n"
    b"sVtensor_bytes\nL2147483648L\nsVmemory_bytes\nL8589934592L\nsVunpacked_bytes\nL2147483648L\n"
    b"sVcompression_ratio\nI100\nsVnesting\nI5\nsVoperators\nI1000000\nsVtables\nI2000000\nsb."
)


def test_an_old_pickle_gets_the_default_of_a_newer_limit():
    limits = pickle.loads(OLD_PICKLE)
    assert limits.packed_bytes == 16 << 30
    assert limits == replace(limits) == Limits(nesting=5)


def test_every_limit_is_documented_and_can_be_set_from_the_environment(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    for field in fields(Limits):
        assert f"| `{field.name}` |" in page
        monkeypatch.setenv("FEATHERLITE_LIMITS", f"{field.name}=7")
        assert default_limits() == Limits(**{field.name: 7})
