"""The arguments and options that several commands share."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Annotated, Any, TypeVar, get_args

from ...delegates import BACKENDS, is_backend
from ...kernels import Rounding
from ...models.settings import Preset, Resize, Settings, TaskName, Units
from .parser import Argument, Option

_Command = TypeVar("_Command", bound=Callable[..., None])

Model = Annotated[str, Argument(metavar="MODEL", help="A .tflite file, or a bundle, .gz or C array that holds one.")]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUT",
        help="Pictures, videos, sounds, tables, arrays or a folder; NAME=FILE picks an input. Default: random data.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of text.")]


def _list_of(kind: Callable[[str], float], example: str) -> dict[str, Any]:
    def parse(text: str) -> list[float]:
        try:
            return [kind(part) for part in text.strip("[]()").replace("x", ",").split(",")]
        except ValueError:
            raise ArgumentTypeError(f"{text!r} is not a list of numbers such as {example}.") from None

    return {"parser": parse, "metavar": "N,N,..."}


TokenIds = Annotated[
    object,
    Option("--tokens", help="A prompt of token ids.", group="Generating text", **_list_of(int, "1,504,87")),
]


def _backend(name: str) -> str:
    if not is_backend(name):
        raise ArgumentTypeError(f"{name!r} is not one of {', '.join(map(repr, BACKENDS))}, or 'opencl:' and a device.")
    return name


OptionTable = dict[str, dict[str, tuple[Any, str, dict[str, Any]]]]
"""By group and name: each option's type, its help, and more arguments for `Option`."""
_OPTIONS: OptionTable = {
    "Running": {
        "backend": (
            str | None,
            f"What runs the ops: {', '.join(BACKENDS)} or opencl:DEVICE. Default: $FEATHERLITE_BACKEND, or auto.",
            {"parser": _backend, "metavar": "NAME"},
        ),
        "threads": (int, "Threads for one run of the model.", {}),
        "rounding": (
            Rounding,
            "Whose arithmetic to match: LiteRT's reference kernels', TFLite Micro's, or that of 2017. "
            "auto is litert, but with XNNPACK's more accurate dynamic-range inputs.",
            {},
        ),
        "signature": (str | None, "Which signature to run, if the model has several.", {"metavar": "KEY"}),
        "registry": (str | None, "A Python file with kernels for your own ops. It is run.", {"metavar": "FILE.py"}),
    },
    "Reading inputs": {
        "preset": (Preset | None, "Pixel scaling: raw is 0..255, unit is 0..1, signed is -1..1.", {}),
        "mean": (object, "Subtracted from pixels of 0..255: one value, or one a channel.", _list_of(float, "127.5")),
        "std": (object, "Pixels are then divided by this.", _list_of(float, "58.4,57.1,57.4")),
        "resize": (Resize | None, "How a picture is fitted. Default: what is usual for the task.", {}),
        "white_level": (float | None, "The value of white in a 16-bit or float picture, such as 4095.", {}),
        "sample_rate": (
            int | None,
            "The sample rate that the model was trained at. Default: its metadata.",
            {"metavar": "HZ"},
        ),
        "features": (
            str | None,
            "A model that turns each window of a sound into a row of features for this one.",
            {"metavar": "PREPROCESSOR"},
        ),
        "hop": (float | None, "How far the preprocessor's window moves each time.", {"metavar": "MS"}),
        "shape": (
            object,
            "A raw file's shape, or the height and width for a model that takes any.",
            _list_of(int, "1,3,224,224"),
        ),
        "dtype": (str | None, "The type of a raw file's or a table's values, such as float32.", {"metavar": "TYPE"}),
        "skip_rows": (int | None, "Lines above a table's data. Default: those with no number.", {"metavar": "N"}),
        "vocabulary": (str | None, "A text model's words, if they are not in its metadata.", {"metavar": "FILE"}),
        "truncate": (bool, "Leave out the end of a text that is longer than the model takes.", {}),
        "state": (
            list[str] | None,
            "An input that starts at zero, and then takes this output of the frame before. Repeat it for more.",
            {"metavar": "INPUT=OUTPUT"},
        ),
        "ignore_metadata": (bool, "Run as if the model had no metadata and no packed files.", {}),
    },
    "Reading outputs": {
        "labels": (str | None, "Class names, as text, CSV, JSON or YAML. Default: the model's.", {"metavar": "FILE"}),
        "task": (
            TaskName | None,
            f"What the outputs mean: {', '.join(get_args(TaskName))}. Default: what the model shows.",
            {"metavar": "NAME"},
        ),
        "top": (int, "How many classes to list.", {}),
        "threshold": (
            float | None,
            "The lowest score of a box or a keypoint. Default: 0.25; 0.5 for MediaPipe's and centroids.",
            {},
        ),
        "box_units": (Units | None, "What a YOLO head's positions are in. Default: what the model shows.", {}),
        "output_preset": (
            Preset | None,
            "The range of a picture that the model makes. Default: the input's.",
            {"metavar": "NAME"},
        ),
        "reset": (bool, "Clear the model's state before each frame.", {}),
    },
}


def with_settings(decoding: bool = False) -> Callable[[_Command], _Command]:
    table = {group: options for group, options in _OPTIONS.items() if decoding or group != "Reading outputs"}
    return with_options(table, defaults=Settings)


def with_engine_settings(command: _Command) -> _Command:
    table = {"Running": {name: _OPTIONS["Running"][name] for name in ("backend", "threads", "rounding", "registry")}}
    return with_options(table, defaults=Settings)(command)


def with_rounding_and_inputs(command: _Command) -> _Command:
    table = {"Running": {"rounding": _OPTIONS["Running"]["rounding"]}, "Reading inputs": _OPTIONS["Reading inputs"]}
    return with_options(table, defaults=Settings)(command)


def with_options(table: OptionTable, defaults: type) -> Callable[[_Command], _Command]:
    """Offers fields of the dataclass `defaults` as options, in place of a command's `**settings`."""
    shared = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=getattr(defaults, name),
            annotation=Annotated[kind, Option(f"--{name.replace('_', '-')}", help=text, group=group, **more)],
        )
        for group, options in table.items()
        for name, (kind, text, more) in options.items()
    ]

    def extend(command: _Command) -> _Command:
        own = [parameter for parameter in signature(command).parameters.values() if parameter.name != "settings"]
        vars(command)["__signature__"] = signature(command).replace(parameters=[*own, *shared])
        return command

    return extend
