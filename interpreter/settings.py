"""LiteRT's ways of choosing kernels, and the back end that each means here."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from ..delegates import BACKENDS, is_backend
from ..kernels import Rounding


class OpResolverType(Enum):
    """`BUILTIN_REF` means the reference back end, and LiteRT's reference arithmetic. The others change nothing."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


@dataclass(frozen=True)
class Delegate:
    """A back end, in the form that `experimental_delegates` takes."""

    backend: str


class DelegateError(OSError, ValueError):
    """LiteRT raises one or the other, and scripts catch them to go on without the delegate."""


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> Delegate:
    """Takes a back end's name, such as "opencl". LiteRT's plug-in libraries cannot be loaded."""
    if not is_backend(library):
        raise DelegateError(
            f"Failed to load delegate from {os.fspath(library)}: featherlite cannot use LiteRT's plug-in libraries. "
            f"Leave the delegate out, or name a back end: {', '.join(BACKENDS)}."
        )
    if options:
        raise DelegateError(f"the back end {library!r} takes no options, and was given {list(options)}")
    return Delegate(str(library))


def backend_name(backend: str | None, delegates: Sequence[Delegate] | None, resolver: OpResolverType) -> str | None:
    """The back end that the arguments ask for. `backend` overrides a delegate, which overrides the resolver."""
    # Members are compared by name, so that LiteRT's own enum works too.
    if not isinstance(resolver, Enum) or resolver.name not in OpResolverType.__members__:
        raise ValueError(f"Unrecognized op resolver type {resolver!r}; pass a member of OpResolverType.")
    if not all(isinstance(delegate, Delegate) for delegate in delegates or ()):
        raise ValueError("experimental_delegates takes only what featherlite.load_delegate returns")
    if backend:
        return backend
    if delegates:
        return delegates[0].backend
    return "reference" if resolver.name == "BUILTIN_REF" else None


def rounding_name(rounding: Rounding, resolver: OpResolverType) -> Rounding:
    return "litert" if rounding == "auto" and resolver.name == "BUILTIN_REF" else rounding
