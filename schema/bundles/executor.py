"""What a .litertlm bundle says about running its model: the ExecutorMetadata section, and the context length."""

from typing import NamedTuple

from ..encoding.protobuf import Message

_GLOBAL_CACHES, _LOCAL_CACHES = (1, 2), (3, 4)  # StateBuffer.Type, for keys and for values
_BIDIRECTIONAL = 2  # an AttentionMaskType; the one for pictures treats text as causal
_INT32_END = 2**31


class StateBuffer(NamedTuple):
    """One tensor that a run takes and gives back."""

    prefill_names: tuple[str, str]  # as an input, and as an output
    decode_names: tuple[str, str]
    sequence_axis: int | None = None  # None unless it holds keys or values
    is_local: bool = False  # whether it holds only a sliding window of the latest positions


class ExecutorMetadata(NamedTuple):
    state: tuple[StateBuffer, ...] = ()
    window: int = 0  # how many positions a local layer sees; 0 if that is not stated
    is_causal: bool = True
    context_length: int = 0  # the default for a cache whose size is a placeholder; 0 if that is not stated


def read_executor_metadata(section: Message, llm_metadata: Message) -> ExecutorMetadata:
    executor = section.message(1)
    buffers, masks = executor.messages(2), executor.message(3)
    least_lengths = (_number(buffer, 8) for buffer in buffers if _number(buffer, 6) in _LOCAL_CACHES)
    return ExecutorMetadata(
        state=tuple(map(_state_buffer, buffers)),
        window=_number(masks, 3) or max(least_lengths, default=0),
        is_causal=_BIDIRECTIONAL not in (_number(masks, 1), _number(masks, 2)),
        context_length=_number(llm_metadata, 5),
    )


def _state_buffer(buffer: Message) -> StateBuffer:
    kind = _number(buffer, 6)
    return StateBuffer(
        prefill_names=(buffer.text(1), buffer.text(2)),
        decode_names=(buffer.text(3), buffer.text(4)),
        sequence_axis=_number(buffer, 7) if kind in _GLOBAL_CACHES + _LOCAL_CACHES and 7 in buffer else None,
        is_local=kind in _LOCAL_CACHES,
    )


def _number(message: Message, field: int) -> int:
    """An int32 field. A negative one counts as absent."""
    value = (message.numbers(field) or [0])[-1]
    return value if value < _INT32_END else 0
