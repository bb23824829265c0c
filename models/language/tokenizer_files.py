"""Reads what a user gives as `tokenizer=`: a tokenizer's file, or the folder of a Hugging Face model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ...schema.bundles.hub import local_path
from ...schema.bundles.language import ChatFormat, TokenizerFile
from ..files import File, naming
from ..settings import FilePath

_TOKENIZER_NAMES = ("tokenizer.json", "tokenizer.model")
_TEMPLATE_VARIABLES = ("bos_token", "eos_token", "pad_token", "unk_token")


def read_tokenizer(path: FilePath, chat: ChatFormat) -> tuple[TokenizerFile, ChatFormat]:
    """A folder also supplies the template and the stop tokens, where the model's own file has none."""
    folder = Path(path := local_path(path))
    if not folder.is_dir():
        return _tokenizer(File.read(path)), chat
    found = [folder / name for name in _TOKENIZER_NAMES if (folder / name).is_file()]
    if not found:
        raise ValueError(f"the folder {path} has neither {' nor '.join(_TOKENIZER_NAMES)}")
    settings, generation = _settings(folder / "tokenizer_config.json"), _settings(folder / "generation_config.json")
    names = {key: name for key in _TEMPLATE_VARIABLES if (name := _token_name(settings.get(key)))}
    if not chat.stop_tokens:
        ids = generation.get("eos_token_id")
        stop_ids = [(token,) for token in (ids if isinstance(ids, list) else [ids]) if isinstance(token, int)]
        chat = replace(chat, stop_tokens=tuple(filter(None, [*stop_ids, names.get("eos_token")])))
    if not (chat.template or chat.affixes):
        template = _template(folder / "chat_template.jinja", settings.get("chat_template"))
        chat = replace(chat, template=template, token_names=names)
    return _tokenizer(File.read(found[0])), chat


def _tokenizer(file: File) -> TokenizerFile:
    is_json = file.suffix == ".json" or file.content.startswith(b"{")
    if is_json:
        with naming(file.name):
            file.text()  # for its advice on other encodings
    return TokenizerFile("tokenizer.json" if is_json else "SentencePiece", file.content, name=file.name)


def _settings(path: Path) -> dict[str, Any]:
    with naming(str(path)):
        settings = File.read(path).json() if path.is_file() else {}
        if not isinstance(settings, dict):
            raise ValueError("it should hold a JSON object")
    return settings


def _token_name(stated: object) -> str:
    name = stated.get("content") if isinstance(stated, dict) else stated
    return name if isinstance(name, str) else ""


def _template(path: Path, stated: object) -> str:
    if path.is_file():
        with naming(str(path)):
            return File.read(path).text()
    if isinstance(stated, list):  # several, by name
        defaults = (each.get("template") for each in stated if isinstance(each, dict) and each.get("name") == "default")
        stated = next(defaults, None)
    return stated if isinstance(stated, str) else ""
