"""Inputs for `batch`, and readers of its results."""

import csv
import json

from support.small_models import save


def make_files(folder, count):
    (folder / "in").mkdir()
    for number in range(count):
        save(folder / "in" / f"{number:03}.json", str(number))
    return [(f"in/{number:03}.json", number) for number in range(count)]


def read_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        if str(path).endswith(".jsonl"):
            return [json.loads(line) for line in file]
        return [row | {"predictions": json.loads(row["predictions"])} for row in csv.DictReader(file)]


def answers(path):
    return [(row["file"], row["predictions"][0]["found"][0]["values"][0]) for row in read_rows(path)]
