"""Merges the outputs of MediaPipe's face mesh with attention, which looks again at the lips and at each eye."""

from collections.abc import Sequence

import numpy as np

from ...schema import Array

# The points of the mesh that each closer look replaces.
_LIPS = """
    61 146 91 181 84 17 314 405 321 375 291 185 40 39 37 0 267 269 270 409 78 95 88 178 87 14 317 402 318 324 308 191 80
    81 82 13 312 311 310 415 76 77 90 180 85 16 315 404 320 307 306 184 74 73 72 11 302 303 304 408 62 96 89 179 86 15
    316 403 319 325 292 183 42 41 38 12 268 271 272 407"""
_EYES = (
    """
    33 7 163 144 145 153 154 155 133 246 161 160 159 158 157 173 130 25 110 24 23 22 26 112 243 247 30 29 27 28 56 190
    226 31 228 229 230 231 232 233 244 113 225 224 223 222 221 189 35 124 46 53 52 65 143 111 117 118 119 120 121 128
    245 156 70 63 105 66 107 55 193""",
    """
    263 249 390 373 374 380 381 382 362 466 388 387 386 385 384 398 359 255 339 254 253 252 256 341 463 467 260 259 257
    258 286 414 446 261 448 449 450 451 452 453 464 342 445 444 443 442 441 413 265 353 276 283 282 295 372 340 346 347
    348 349 350 357 465 383 300 293 334 296 336 285 417""",
)
_LID_POINTS = 16  # an eye's first, whose mean depth its iris takes


def refine(mesh: Array, lips: Array, eyes: Sequence[Array], irises: Sequence[Array]) -> Array:
    """478 rows of x, y and z: the mesh, and then each iris. `eyes` and `irises` have the left one first."""
    points, added = mesh.reshape(-1, 3).copy(), []
    points[_numbers(_LIPS), :2] = lips.reshape(-1, 2)
    for numbers, eye, iris in zip(map(_numbers, _EYES), eyes, irises, strict=True):
        points[numbers, :2] = eye.reshape(-1, 2)
        added.append(np.insert(iris.reshape(-1, 2), 2, points[numbers[:_LID_POINTS], 2].mean(), axis=1))
    return np.vstack([points, *added])


def _numbers(text: str) -> list[int]:
    return list(map(int, text.split()))
