"""Mutants of language models' bundles."""

from functools import cache
from random import Random

from featherlite.schema import Model, write_model
from featherlite.schema.bundles.litertlm import MAIN_MODEL, SectionKind

from .language import METADATA, TinyLanguageModel, deflated, embedder, litertlm, task, tokenizer_json
from .mutations import mutant, spoil_bytes
from .protobuf import message

_HEADER_BYTES = 640
_CHANNEL = message((1, "thought"), (2, "<t>"), (3, "</t>"))
_METADATA = METADATA + message((6, message((3, message((5, "<c>"), (6, "</c>"))))), (8, _CHANNEL))  # as FunctionGemma
_unchanged = cache(write_model)


@cache
def _seeds() -> tuple[list[Model], Model]:
    """Main models, and an embedder."""
    variants = [
        TinyLanguageModel(prefill_lengths=[4]),
        TinyLanguageModel(prefill_lengths=[4], mask_type="bool", takes_embeddings=True),
        TinyLanguageModel(prefill_lengths=[3], is_recurrent=True, padding_token=0),
    ]
    return [variant.model() for variant in variants], embedder()


def bundle_mutant(rng: Random) -> bytes:
    """One part is changed: a model, the metadata, the tokenizer, the header, or any bytes of the whole."""
    part = rng.choice(("model", "model", "embedder", "metadata", "tokenizer", "header", "header", "whole", "task"))

    def written(name: str, model: Model) -> bytes:
        return mutant(model, rng) if part == name else _unchanged(model)

    def spoiled(name: str, content: bytes) -> bytes:
        return spoil_bytes(content, rng) if part == name else content

    main_models, embedding = _seeds()
    models = {MAIN_MODEL: written("model", rng.choice(main_models)), "embedder": written("embedder", embedding)}
    if part == "task":
        content = task(models[MAIN_MODEL], None, message((4, 1), (5, "</s>"), (8, message((2, "u:")))))
        return content[:-_HEADER_BYTES] + spoil_bytes(content[-_HEADER_BYTES:], rng)
    packed = deflated(spoiled("tokenizer", tokenizer_json()))
    content = litertlm(models, spoiled("metadata", _METADATA), (SectionKind.ZLIB_TOKENIZER_JSON, packed))
    return spoiled("whole", spoiled("header", content[:_HEADER_BYTES]) + content[_HEADER_BYTES:])
