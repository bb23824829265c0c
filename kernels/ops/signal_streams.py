"""The Signal ops that remember samples from one invoke to the next.

Where one of them says that its output is not valid yet, that part is 0. A device leaves it unwritten.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..bases.signal import MAX_SAMPLES, StreamKernel, option_in_range, require_vector, saturate_int16, set_outputs
from ..checks import require, require_type
from ..node import Node
from ..registry import custom
from ..tensor import Tensor


def _stream(node: Node) -> Tensor:
    """int16 sound, with time along its last axis."""
    (sound,) = node.expect_inputs(1)
    require_type(sound, ["int16"])
    require(sound.rank and sound.size, f"the input is {sound}, and should have an axis of samples")
    return sound


@custom("SignalDelay")
class Delay(StreamKernel):
    """Delays int16 sound by a number of samples. The output starts with silence."""

    def prepare(self, node: Node) -> None:
        sound = _stream(node)
        self.delay = option_in_range(node, "delay_length", high=MAX_SAMPLES // math.prod(sound.shape[:-1]))
        set_outputs(node, ("int16", sound.shape))

    def eval(self, node: Node) -> None:
        sound = node.input(0).array
        queue = np.concatenate([self.recall(node, (*sound.shape[:-1], self.delay)), sound], axis=-1)
        node.output.array[...] = queue[..., : sound.shape[-1]]
        self.keep(node, queue[..., sound.shape[-1] :])


@custom("SignalFramer")
class Framer(StreamKernel):
    """Cuts a stream of int16 sound into overlapping frames, and tells whether all of them are full yet."""

    def prepare(self, node: Node) -> None:
        sound = _stream(node)
        self.size, self.step = option_in_range(node, "frame_size", low=1), option_in_range(node, "frame_step", low=1)
        require(sound.shape[-1] % self.step == 0, f"the rows of {sound} do not divide into steps of {self.step}")
        self.silence = self.size - self.step if node.options.get("prefill", False) else 0
        require(self.silence >= 0, f"with prefill, frame_step, {self.step}, cannot exceed frame_size, {self.size}")
        set_outputs(node, ("int16", (*sound.shape[:-1], sound.shape[-1] // self.step, self.size)), ("bool", ()))

    def eval(self, node: Node) -> None:
        sound, (frames, is_valid) = node.input(0).array, (tensor.array for tensor in node.outputs)
        queue = np.concatenate([self.recall(node, (*sound.shape[:-1], self.silence)), sound], axis=-1)
        full = max(0, (queue.shape[-1] - self.size) // self.step + 1)
        frames[...], is_valid[...] = 0, full == frames.shape[-2]
        if full:
            frames[..., -full:, :] = sliding_window_view(queue, self.size, axis=-1)[..., :: self.step, :]
        self.keep(node, queue[..., full * self.step :])


@custom("SignalOverlapAdd")
class OverlapAdd(StreamKernel):
    """Joins overlapping frames into a stream, by adding them. Sums of int16 saturate."""

    def prepare(self, node: Node) -> None:
        (frames,) = node.expect_inputs(1)
        require_type(frames, ("int16", "float32"))
        require(frames.rank >= 2 and frames.size, f"the input is {frames}, and should have axes of frames and samples")
        self.step = option_in_range(node, "frame_step", low=1, high=frames.shape[-1])
        set_outputs(node, (frames.type, (*frames.shape[:-2], frames.shape[-2] * self.step)))

    def eval(self, node: Node) -> None:
        frames = node.input(0).array
        *rows, count, size = frames.shape
        sound = np.concatenate([self.recall(node, (*rows, size - self.step)), np.zeros_like(node.output.array)], -1)
        for number in range(count):
            part, frame = sound[..., number * self.step :][..., :size], frames[..., number, :]
            part[...] = saturate_int16(part.astype(np.int32) + frame) if frame.dtype == np.int16 else part + frame
        node.output.array[...] = sound[..., : count * self.step]
        self.keep(node, sound[..., count * self.step :])


@custom("SignalStacker")
class Stacker(StreamKernel):
    """Joins each int16 frame with those before and after it, and tells whether a stack is ready."""

    def prepare(self, node: Node) -> None:
        (frame,) = node.expect_inputs(1)
        require_vector(frame, "int16")
        option_in_range(node, "num_channels", max(frame.size, 1), frame.size)
        self.before = option_in_range(node, "stacker_left_context")
        self.depth = self.before + 1 + option_in_range(node, "stacker_right_context")
        self.step = option_in_range(node, "stacker_step", low=1, high=self.depth)
        set_outputs(node, ("int16", (self.depth * frame.size,)), ("bool", ()))

    def eval(self, node: Node) -> None:
        frame, (stack, is_ready) = node.input(0).array, (tensor.array for tensor in node.outputs)
        earlier = self.recall(node, (0,))
        if earlier.ndim == 1:  # nothing has been kept yet, and the first frame stands in for those before it
            earlier = np.tile(frame, (self.before, 1))
        queue = np.concatenate([earlier, frame[None]])
        is_ready[...] = len(queue) == self.depth
        stack[...] = queue.reshape(-1) if is_ready else 0
        self.keep(node, queue[self.step :] if is_ready else queue)
