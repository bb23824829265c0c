"""Decides which of a model's classes the data's own names or numbers stand for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from textwrap import shorten

_WHOLE = re.compile(r"(\d{1,9})([.,]0+)?", re.ASCII)


@dataclass(frozen=True)
class ModelClasses:
    count: int
    labels: Mapping[int, str]  # empty if the model has none

    def match(self, names: Collection[str], what: str) -> tuple[dict[str, int], str]:
        """Each name's class, and how they were matched. `what` is what bears the names, such as "folders"."""
        by_label = self._by_label(names)
        if len(by_label) == len(names):
            return by_label, f"the {what} are matched to the labels by name"
        if all(map(_WHOLE.fullmatch, names)):
            return self._by_number(names, what)
        if self.labels:
            strangers = _listed(sorted(set(names) - set(by_label)))
            raise ValueError(
                f"these {what} do not match exactly one label: {strangers}. The labels are "
                f"{_listed(list(self.labels.values()))}. Rename them, number them, or give other --labels."
            )
        if len(names) != self.count:
            raise ValueError(
                f"the model has {self.count} classes and no labels, and the {what} name {len(names)}: "
                f"{_listed(sorted(names))}. Give the model's --labels, or use class numbers in place of names."
            )
        in_order = {name: number for number, name in enumerate(sorted(names))}
        how = "numbered in sorted order, as Keras and torchvision do, since the model has no labels (--labels)"
        return in_order, f"the {what} are {how}: {_listed(list(in_order))}"

    def could_match(self, names: Collection[str]) -> bool:
        try:
            self.match(names, "names")
        except ValueError:
            return False
        return True

    def _by_label(self, names: Collection[str]) -> dict[str, int]:
        """By the label as written, or else without case and punctuation, or else by one of its synonyms."""
        exact, loose, synonyms = (defaultdict[str, set[int]](set) for _ in range(3))
        for number, label in self.labels.items():
            if number < self.count:
                exact[label].add(number)
                loose[_simplified(label)].add(number)
                for synonym in label.split(","):
                    synonyms[_simplified(synonym)].add(number)
        found = {name: exact[name] or loose[_simplified(name)] or synonyms[_simplified(name)] for name in names}
        return {name: min(numbers) for name, numbers in found.items() if len(numbers) == 1}

    def _by_number(self, names: Collection[str], what: str) -> tuple[dict[str, int], str]:
        numbers = {name: int(re.split("[.,]", name)[0]) for name in names}
        if max(numbers.values()) < self.count:
            return numbers, f"the {what} are matched to the classes by number, from 0"
        if set(numbers.values()) == set(range(1, self.count + 1)):
            from_zero = {name: number - 1 for name, number in numbers.items()}
            return from_zero, f"the {what} count from 1, and the model's classes from 0"
        raise ValueError(
            f"the {what} go up to {max(numbers.values())}, and the model has classes 0 to {self.count - 1}"
        )


def _simplified(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", unicodedata.normalize("NFKC", name).casefold())).strip()


def _listed(names: list[str]) -> str:
    return shorten(", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20), 160, placeholder=" ...")
