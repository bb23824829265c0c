"""Constants on the device. Each is uploaded once for the whole process, and lives for as long as a program uses it."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from hashlib import sha256
from weakref import WeakValueDictionary

import pyopencl as cl

from ..ir.constants import Constant
from ..weights import Weights
from .compiler import Compiler
from .errors import require_room


@dataclass(frozen=True, eq=False)
class Upload:
    """Keep this, and not only its memory, so that other programs find it."""

    memory: cl.Buffer


_uploads: WeakValueDictionary[Hashable, Upload] = WeakValueDictionary()  # by device, file and recipe
_lock = threading.Lock()


def upload(constant: Constant, weights: Weights, compiler: Compiler) -> Upload:
    """The host's copy is let go at once, so a model's packed weights are never all on the host together."""
    key = compiler, weights.file_identity, _without_values(constant)
    with _lock:
        if (found := _uploads.get(key)) is None:
            require_room(compiler.device, "a constant", constant.nbytes)
            (values,) = weights.arrays([constant])
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            found = _uploads[key] = Upload(cl.Buffer(compiler.context, flags, hostbuf=values))
        return found


def _without_values(constant: Constant) -> Constant:
    """The recipe with a digest for each literal's bytes, which a key would otherwise keep alive."""
    if constant.maker == "literal":
        return constant._replace(arguments=(("digest", sha256(dict(constant.arguments)["data"]).digest()),))
    return constant._replace(inputs=tuple(map(_without_values, constant.inputs)))
