"""Class names from JSON, YAML, a Python literal, or a label map of TensorFlow's Object Detection API."""

import ast
import re
from typing import Any

from ..files import unique_keys
from .tables import Names, counted, numbered

_LIST_KEYS = ("names", "id2label", "labels", "classes", "class_names", "categories", "label2id", "class_to_idx")
_NAME_KEYS = ("display_name", "name", "label")
_NUMBER_KEYS = ("id", "index")
_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[{}]|[^\s{}:,;#]+""")


def from_document(value: Any) -> Names:
    """Finds the names in the lists and dictionaries that these formats are parsed into."""
    if isinstance(value, dict):
        value = next((value[key] for key in _LIST_KEYS if isinstance(value.get(key), dict | list)), value)
    if isinstance(value, list | tuple):
        numbers = list(map(_number_of_entry, value))
        if not any(number is not None for number in numbers):
            return counted(map(_name, value))
        if None in numbers:
            raise ValueError(f"label {_name(value[numbers.index(None)])[:40]!r} has no id, and the others have one")
        return numbered((int(number or 0), _name(entry)) for number, entry in zip(numbers, value, strict=True))
    if isinstance(value, dict) and all(map(_is_number, value)) and not all(type(v) is int for v in value.values()):
        return numbered((int(number), _name(name)) for number, name in value.items())
    if isinstance(value, dict) and all(map(_is_number, value.values())):
        return numbered((int(number), _name(name)) for name, number in value.items())
    raise ValueError(
        'the labels should be a list of names, or a map such as {"0": "cat"} or {"cat": 0}, perhaps under "names"'
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, str | int) and bool(re.fullmatch(r"\d{1,9}", str(value)))


def _number_of_entry(entry: Any) -> int | None:
    if isinstance(entry, dict):
        return next((int(entry[key]) for key in _NUMBER_KEYS if _is_number(entry.get(key))), None)
    return entry[0] if isinstance(entry, list | tuple) and len(entry) == 2 and type(entry[0]) is int else None


def _name(value: Any) -> str:
    if isinstance(value, dict):
        value = next((value[key] for key in _NAME_KEYS if key in value), value)
    elif isinstance(value, list | tuple) and value:
        value = value[-1]  # Keras lists a WordNet id, and then the name
    if isinstance(value, dict | list | tuple):
        raise ValueError('a label should be text, or an entry with a "name", and one is neither')
    return "" if value is None else str(value).strip()


def parse_literal(text: str) -> Any:
    try:
        value = ast.literal_eval(tree := ast.parse(text.strip(), mode="eval"))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        where = f" (see line {error.lineno})" if isinstance(error, SyntaxError) else ""
        raise ValueError(f"it starts like a Python list or dictionary, and is not one{where}") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            unique_keys([(key and ast.literal_eval(key), None) for key in node.keys])
    return value


def parse_yaml(text: str) -> Any:
    import yaml

    class Loader(yaml.BaseLoader):  # it builds only text, so the classes `yes`, `no` and `on` stay words
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            super().construct_mapping(node, deep)  # it refuses a list as a key
            return unique_keys(self.construct_pairs(node, deep))

    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from error


def parse_label_map(text: str) -> list[dict[str, str]]:
    """The fields of each `item { ... }`, without those of the blocks inside it, such as its keypoints."""
    items: list[dict[str, str]] = []
    depth, field = 0, None
    for token in _TOKEN.findall(text):
        if token in ("{", "}"):
            items += [{}] if (depth, token) == (0, "{") else []
            depth, field = depth + (1 if token == "{" else -1), None
        elif depth != 1 or token.startswith("#"):
            continue
        elif field is None:
            field = token
        else:
            items[-1][field], field = _unescaped(token), None
    if depth or not all(_is_number(item.get("id")) for item in items):
        raise ValueError("each entry of a label map should be like item { id: 1 name: 'cat' }, and one is not")
    return items


def _unescaped(token: str) -> str:
    """Protobuf writes each byte of a letter beyond ASCII as an octal escape."""
    if token[0] not in "\"'":
        return token
    return token[1:-1].encode().decode("unicode_escape").encode("latin-1", "replace").decode(errors="replace")
