"""Builds an argparse parser from the annotated parameters of a command's function.

Typer does the same, but importing it takes longer than most jobs do.
"""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, getdoc, signature
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, NoReturn, Union, get_args, get_origin


class UsageError(Exception):
    """The arguments are wrong."""


class Exit(Exception):
    """Ends a command with this exit status."""

    def __init__(self, status: int) -> None:
        self.status = status


class Argument(NamedTuple):
    metavar: str
    help: str


class Option:
    """Without `flags`, it is named after its parameter. Without `parser`, its text takes the parameter's type."""

    def __init__(
        self,
        *flags: str,
        help: str,
        metavar: str | None = None,
        group: str | None = None,
        parser: Callable[[str], object] | None = None,
        min: int | None = None,
        max: int | None = None,
        envvar: str | None = None,
    ) -> None:
        self.flags, self.help, self.metavar, self.group = flags, help, metavar, group
        self.parser, self.min, self.max, self.envvar = parser, min, max, envvar

    def convert(self, kind: Any, text: str) -> object:
        try:
            value: Any = (self.parser or kind)(text)
        except ValueError:
            raise ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number") from None
        if (self.min is not None and value < self.min) or (self.max is not None and value > self.max):
            raise ArgumentTypeError(f"it must be at least {self.min}" + f", and at most {self.max}" * bool(self.max))
        return value


class Parser(ArgumentParser):
    def __init__(self, program: str, command: Callable[..., None]) -> None:
        super().__init__(program, description=getdoc(command), allow_abbrev=False)
        self._groups: dict[str | None, Any] = {None: self}
        self._flags_with_values: set[str] = set()
        self.usage = "%(prog)s [OPTIONS]"
        for parameter in signature(command).parameters.values():
            self._add(parameter)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def parse(self, words: Sequence[str]) -> dict[str, Any]:
        """Options may come anywhere, and their values may start with a dash. Words after `--` are never options."""
        options, arguments, rest = list[str](), list[str](), iter(words)
        for word in rest:
            if word == "--":
                arguments += rest
            elif word in self._flags_with_values and (value := next(rest, None)) is not None:
                options += [f"{word}={value}"] if value else [word, value]
            elif re.match(r"--?[^\d.]", word):
                options.append(word)
            else:
                arguments.append(word)
        return vars(self.parse_args([*options, "--", *arguments] if arguments else options))

    def _add(self, parameter: Parameter) -> None:
        (kind, about), default = get_args(parameter.annotation), parameter.default
        if get_origin(kind) in (Union, UnionType):
            [kind] = [each for each in get_args(kind) if each is not NoneType]
        is_list, is_required, text = get_origin(kind) is list, default is Parameter.empty, about.help.replace("%", "%%")
        if isinstance(about, Argument):
            name = about.metavar.removesuffix("...") + "..." * is_list
            self.usage = f"{self.usage} {name if is_required else f'[{name}]'}"
            count: dict[str, Any] = {"nargs": "+"} if is_required else {"nargs": "*", "default": []}
            self.add_argument(parameter.name, metavar=about.metavar, help=text, **count if is_list else {})
            return
        flags, more = about.flags or [f"--{parameter.name.replace('_', '-')}"], dict[str, Any]()
        if kind is bool:
            more["action"] = BooleanOptionalAction if default else "store_true"
        else:
            self._flags_with_values.update(flags)
            choices = get_args(kind) if get_origin(kind) is Literal else None
            convert = partial(about.convert, str if choices or is_list else kind)
            metavar = about.metavar or (None if choices else "N" if kind in (int, float) else "TEXT")
            more = {"action": "append" if is_list else "store", "type": convert, "choices": choices, "metavar": metavar}
            text += f" Default: {default}." * (not is_required and default is not None)
        if about.envvar:
            default, text = os.environ.get(about.envvar) or default, f"{text} Default: ${about.envvar}."
        if about.group not in self._groups:
            self._groups[about.group] = self.add_argument_group(about.group)
        self._groups[about.group].add_argument(
            *flags, dest=parameter.name, default=default, required=is_required, help=text, **more
        )
