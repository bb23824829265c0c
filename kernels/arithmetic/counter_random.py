"""Counter-based random bits (Salmon et al., 2011), and the floats made from them. Keys and counters are 64-bit."""

import numpy as np

from ...schema import Array

_WORD = 2**32 - 1
_PHILOX_FACTORS = 0xD2511F53, 0xCD9E8D57
_PHILOX_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_THREEFRY_PARITY = 0x1BD11BDA
_THREEFRY_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def _counters(start: int, blocks: int) -> tuple[Array, Array]:
    counters = np.arange(blocks, dtype=np.uint64) + np.uint64(start % 2**64)
    return counters & _WORD, counters >> 32


def philox(key: int, stream: int, start: int, blocks: int) -> Array:
    """Philox4x32-10: four uint32 words for each block from `start` on. `stream` is the counter's upper half."""
    a, b = _counters(start, blocks)
    c, d = (np.full_like(a, word & _WORD) for word in (stream, stream >> 32))
    for round_ in range(10):
        low_key, high_key = ((key >> 32 * k) + round_ * _PHILOX_KEY_STEPS[k] & _WORD for k in range(2))
        first, second = a * _PHILOX_FACTORS[0], c * _PHILOX_FACTORS[1]
        a, b, c, d = second >> 32 ^ b ^ low_key, second & _WORD, first >> 32 ^ d ^ high_key, first & _WORD
    return np.stack([a, b, c, d], axis=1).astype(np.uint32).reshape(-1)


def threefry(key: int, start: int, blocks: int) -> Array:
    """Threefry2x32-20: two uint32 words for each block from `start` on."""
    keys = [key & _WORD, key >> 32 & _WORD]
    keys.append(keys[0] ^ keys[1] ^ _THREEFRY_PARITY)
    low, high = _counters(start, blocks)
    a: Array = low.astype(np.uint32) + keys[0]
    b: Array = high.astype(np.uint32) + keys[1]
    for group in range(1, 6):
        for bits in _THREEFRY_ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = (b << bits | b >> 32 - bits) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    return np.stack([a, b], axis=1).reshape(-1)


def uniform32(words: Array) -> Array:
    """A float32 in [0, 1) from each word."""
    return np.asarray((words & 2**23 - 1).astype(np.float32) / 2**23)


def uniform64(words: Array) -> Array:
    """A float64 in [0, 1) from each pair of words."""
    return np.asarray(((words[::2] & 2**20 - 1) * 2.0**32 + words[1::2]) / 2**52)


def normal32(words: Array) -> Array:
    """Two standard normal float32 values from each pair of words, by the Box-Muller transform."""
    uniform = uniform32(words)
    radius = np.sqrt(-2 * np.log(np.maximum(uniform[::2], np.float32(1e-7))))
    angle = (2 * np.pi * uniform[1::2].astype(np.float64)).astype(np.float32)
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=1).reshape(-1)
