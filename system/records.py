"""Frozen dataclasses that cost nothing to define.

`dataclass` compiles source code for each class. For our classes, that would take a third of the import time.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, NoReturn, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def record(cls: _Class) -> _Class:
    """As `@dataclass(frozen=True, eq=False)`. Defaults are shared, so they must never change."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works one out, slowly
    declared = fields(dataclass(cls, init=False, repr=False, eq=False))
    names = [each.name for each in declared]
    defaults = {each.name: each.default for each in declared if each.default is not MISSING}
    defaults |= {each.name: each.default_factory() for each in declared if each.default_factory is not MISSING}

    def initialize(self: Any, *values: Any, **named: Any) -> None:
        vars(self).update(defaults)
        vars(self).update(zip(names, values, strict=False), **named)
        if len(vars(self)) != len(names) or len(values) > len(names):
            raise TypeError(f"{cls.__name__} takes {', '.join(names)}")

    def describe(self: Any) -> str:
        return f"{cls.__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    for name, method in ("init", initialize), ("repr", describe), ("setattr", _refuse), ("delattr", _refuse):
        setattr(cls, f"__{name}__", method)
    return cls


def _refuse(self: object, name: str, *_: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change the field {name!r}")
