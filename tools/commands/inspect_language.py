"""What `inspect` says about a language model."""

import math
from dataclasses import dataclass

from ...models.language.placeholders import sized_model
from ...models.language.text import Text
from ...schema import dtype_of
from ...schema.bundles.language import LanguageBundle


@dataclass(frozen=True)
class LanguageReport:
    context_length: int
    vocabulary_size: int
    signatures: dict[str, int]  # how many tokens each takes
    state: list[str]  # the inputs that are also outputs
    cache_bytes: int  # keys and values, when it is full
    recurrent_bytes: int
    tokenizer: str | None  # its format
    template: str | None  # "Jinja", or "prefixes and suffixes"
    start_token: str | None
    stop_tokens: list[str]
    embedders: list[str]  # the inputs that models of their own compute
    unused_models: list[str]


def describe_language_model(bundle: LanguageBundle) -> LanguageReport:
    _, layout, context_length = sized_model(bundle.model, bundle.executor)
    sizes = {name: math.prod(spec.shape) * dtype_of(spec.type).itemsize for name, spec in layout.state.items()}
    recurrent_bytes = sum(sizes[name] for name in layout.recurrent)
    text = Text(bundle.tokenizer, bundle.chat, context_length)
    start = tuple(text.start_tokens) if text.tokenizer else bundle.chat.start_token
    return LanguageReport(
        context_length=context_length,
        vocabulary_size=layout.vocabulary_size,
        signatures={step.signature.key: step.length for step in (*layout.prefills.values(), layout.decode)},
        state=list(layout.state),
        cache_bytes=sum(sizes.values()) - recurrent_bytes,
        recurrent_bytes=recurrent_bytes,
        tokenizer=bundle.tokenizer.format if bundle.tokenizer else None,
        template="Jinja" if bundle.chat.template else "prefixes and suffixes" if text.has_template else None,
        start_token=text.name_of(start) if start else None,
        stop_tokens=[*map(text.name_of, sorted(text.stop_sequences)), *text.stop_strings],
        embedders=list(bundle.embedders),
        unused_models=list(bundle.unused_models),
    )
