"""FarmHash's Fingerprint64 (Geoff Pike, Google), of many keys at once. All arithmetic wraps at 64 bits."""

import numpy as np

from ...schema import Array

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_Pair = tuple[Array, Array]


def fingerprint64(keys: Array) -> Array:
    """One uint64 for each row of a uint8 matrix. Rows are at least four bytes long."""
    length = keys.shape[1]
    if length > 64:
        return _long(keys)
    factor = _K2 + 2 * length
    if length < 8:
        return _fold(length + (_word(keys, 0, "<u4") << 3), _word(keys, length - 4, "<u4"), factor)
    first, last = _word(keys, 0), _word(keys, length - 8)
    if length <= 16:
        first = first + _K2
        return _fold(_rotate(last, 37) * factor + first, (_rotate(first, 25) + last) * factor, factor)
    first = first * (_K1 if length <= 32 else _K2)
    outer = _blend(first, _word(keys, 8), last * factor, _word(keys, length - 16) * _K2, _K2)
    digest = _fold(*outer, factor)
    if length <= 32:
        return digest
    tail = (outer[0] + _word(keys, length - 32)) * factor, (digest + _word(keys, length - 24)) * factor
    return _fold(*_blend(_word(keys, 16) * factor, _word(keys, 24), *tail, first), factor)


def _long(keys: Array) -> Array:
    """Keys of over 64 bytes go through seven words of state, in blocks of 64."""
    length, zero = keys.shape[1], np.zeros(len(keys), np.uint64)
    y = (zero + 81) * _K1 + 113
    state = [(zero + 81) * _K2 + _word(keys, 0), y, _smear(y * _K2 + 113) * _K2, zero, zero, zero, zero]
    for start in range(0, length - 64, 64):
        state = _absorb(state, keys[:, start : start + 64], _K1, 1)
    x, y, z, v0, v1, w0, w1 = state
    factor = ((z & 0xFF) << 1) + _K1
    w0 = w0 + (length - 1) % 64
    x, y, z, v0, v1, w0, w1 = _absorb([x, y, z, v0 + w0, v1, v0 + 2 * w0, w1], keys[:, -64:], factor, 9)
    return _fold(_fold(v0, w0, factor) + _smear(y) * _K0 + z, _fold(v1, w1, factor) + x, factor)


def _absorb(state: list[Array], block: Array, factor: Array | int, weight: int) -> list[Array]:
    x, y, z, v0, v1, w0, w1 = state
    x = (_rotate(x + y + v0 + _word(block, 8), 37) * factor) ^ (w1 * weight)
    y = _rotate(y + v1 + _word(block, 48), 42) * factor + v0 * weight + _word(block, 40)
    z = _rotate(z + w0, 33) * factor
    return [z, y, x, *_stir(block[:, :32], v1 * factor, x + w0), *_stir(block[:, 32:], z + w1, y + _word(block, 16))]


def _stir(half: Array, a: Array, b: Array) -> _Pair:
    start, last = a + _word(half, 0), _word(half, 24)
    total = start + _word(half, 8) + _word(half, 16)
    return total + last, _rotate(b + start + last, 21) + _rotate(total, 44) + start


def _blend(a: Array, b: Array, c: Array, d: Array, salt: Array | int) -> _Pair:
    return _rotate(a + b, 43) + _rotate(c, 30) + d, a + _rotate(b + salt, 18) + c


def _fold(u: Array, v: Array, factor: Array | int) -> Array:
    return np.asarray(_smear((v ^ _smear((u ^ v) * factor)) * factor) * factor)


def _smear(x: Array) -> Array:
    return np.asarray(x ^ (x >> 47))


def _rotate(x: Array, bits: int) -> Array:
    return np.asarray((x >> bits) | (x << (64 - bits)))


def _word(keys: Array, start: int, layout: str = "<u8") -> Array:
    return keys[:, start : start + np.dtype(layout).itemsize].copy().view(layout)[:, 0].astype(np.uint64)
