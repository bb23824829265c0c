"""Resuming runs the files that have changed, and migrates the results of featherlite 0.1 with every row whole."""

import csv
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from featherlite.commands import batch
from featherlite.models.settings import Settings
from featherlite.tools.jobs.format1 import possible_ids
from featherlite.tools.jobs.job import Job
from support.commands import answers, cli, make_files, mirror, read_rows, running_total, save

MODEL = mirror((1, 1))
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows restricts links and file names")


@pytest.fixture(params=["out.jsonl", "out.csv"])
def output(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEATHERLITE_BACKEND", "reference")
    make_files(tmp_path, 3)
    return Path(request.param)


def resume(output, source="in", **settings):
    return batch(MODEL, source, output=output, workers=1, **settings)


def test_a_changed_file_runs_again_even_with_the_same_size_and_time(output):
    resume(output)
    before = os.stat("in/001.json")
    os.utime(save(Path("in/001.json"), "7"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert resume(output).resumed == 2
    assert answers(output) == [("in/000.json", 0), ("in/002.json", 2), ("in/001.json", 7)]


def test_a_touched_or_copied_file_does_not_run_again(output):
    resume(output)
    before = output.read_bytes()
    os.utime("in/000.json", (1, 1))
    assert resume(output).resumed == 3
    shutil.copytree("in", "copy/in", copy_function=shutil.copyfile)
    copy = Path(shutil.copy(output, "copy"))
    assert resume(copy, "copy/in").resumed == 3 and copy.read_bytes() == before


def test_an_error_row_is_replaced_when_its_cause_is_gone(output):
    save(Path("in/000.json"), "[")
    save(Path("in/001.json"), "1" + " " * 2000)
    assert resume(output, max_file_mib=0.001).errors == 2
    assert resume(output).errors == 1
    save(Path("in/000.json"), "0")
    assert resume(output).errors == 0 and [number for _, number in answers(output)] == [2, 1, 0]


def test_rows_of_files_that_are_not_asked_for_are_kept(output):
    resume(output)
    os.remove("in/000.json")
    save(Path("in/001.json"), "7")
    save(Path("in/002.json"), "8")
    resume(output, "in/002.json")
    assert [number for _, number in answers(output)] == [0, 1, 8]


def test_a_new_version_of_the_answers_runs_every_file_again(output, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("featherlite.tools.jobs.results.ANSWERS_VERSION", 99)
        resume(output)
    assert (resume(output).resumed, len(read_rows(output))) == (0, 3)


@posix_only
def test_rewritten_results_keep_their_link_and_permissions(output):
    output.symlink_to(target := save(Path("target"), ""))
    os.chmod(target, 0o600)
    resume(output)
    save(Path("in/001.json"), "7")
    resume(output)
    assert output.is_symlink() and os.stat(target).st_mode & 0o777 == 0o600 and answers(output)[-1][1] == 7


def write_format_1(path, settings=(), marks=(), name="in/000.json", padding=""):
    """One answer and one error, as 0.1 wrote them, with values that today's code would not give."""
    job = "j" + hashlib.sha256(MODEL + json.dumps([settings, None, *marks]).encode()).hexdigest()[:11]
    predictions = [{"source": name, "task": "summary", "found": [{"output": f'é,"{padding}', "values": [41]}]}]
    rows = [
        {"format": 1, "job": job, "file": name, "error": None, "predictions": predictions},
        {"format": 1, "job": job, "file": "in/001.json", "error": 'it said "no", twice', "predictions": []},
    ]
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            file.write("format,job,file,error,label,number,score,predictions\n")
            for row in rows:
                cells = [1, job, row["file"].replace("\n", "\\n"), row["error"], "", "", ""]
                csv.writer(file, lineterminator="\n").writerow([*cells, json.dumps(row["predictions"])])
    return path.read_bytes()


def test_format_1_is_migrated_with_its_rows_whole_and_counted_each_time(output):
    whole = write_format_1(output)
    old_rows = read_rows(output)
    save(output, whole + whole.splitlines()[-1][:15])  # a half-written row
    for resumed in (2, 3):
        result = resume(output)
        assert (result.resumed, result.migrated, result.errors) == (resumed, 2, 1)
        *migrated, new = read_rows(output)
        for old, row in zip(old_rows, migrated, strict=True):
            assert (int(row.pop("answers_version")), row.pop("sha256") or None) == (1, None)
            assert row == old | {"format": new["format"], "job": new["job"]}
        save(Path("in/000.json"), "5")
    printed = cli("batch", save(Path("m"), MODEL), "in", "-o", output, "--workers", 1)
    assert "rows kept from an earlier featherlite: 2." in printed.out + printed.err


def test_a_row_longer_than_the_csv_module_allows_is_migrated(output):
    write_format_1(output, padding=(padding := "x" * csv.field_size_limit()))
    assert [resume(output).migrated for _ in range(2)] == [2, 2] and padding in output.read_text()


@pytest.mark.parametrize(
    ("then", "marks", "now"),
    [
        ([], [], {"rounding": "litert"}),
        ([], [], {"preset": "raw", "sample_rate": 8000, "task": "summary"}),
        ([["rounding", "auto"], ["top", 2]], ["corrected"], {"top": 2, "mean": [0.0], "std": [1.0]}),
        ([["preset", "raw"], ["rounding", "micro"]], [], {"preset": "raw", "rounding": "micro", "task": "summary"}),
    ],
)
def test_format_1_resumes_with_flags_that_it_guessed(output, then, marks, now):
    write_format_1(output, then, marks)
    assert resume(output, **now).migrated == 2


@pytest.mark.parametrize(
    ("then", "model", "now"),
    [
        ([], running_total(), {}),
        ([], MODEL, {"top": 2}),
        ([], MODEL, {"rounding": "micro"}),
        ([["task", "classes"]], MODEL, {}),
        ([["task", "classes"]], MODEL, {"task": "summary"}),
    ],
    ids=range(5),
)
def test_format_1_of_another_job_is_left_alone(output, then, model, now):
    before = write_format_1(output, then)
    with pytest.raises(ValueError, match="another model, or other settings"):
        batch(model, "in", output=output, workers=1, **now)
    assert output.read_bytes() == before


def test_a_migration_that_fails_changes_nothing(output):
    before = write_format_1(output) + b"my own note\n"
    with pytest.raises(ValueError, match="was not written by"):
        resume(save(output, before))
    assert output.read_bytes() == before and not list(Path().glob(".*.new"))


@posix_only
def test_a_name_with_a_line_feed_is_recognized_in_format_1(output):
    save(Path("in/a\nb.json"), "1")
    save(Path("in/a\\nb.json"), "6")
    write_format_1(output, name="in/a\nb.json")
    assert resume(output).migrated == 2 and answers_of_new_rows(output) == [0, 2, 6]


def answers_of_new_rows(output):
    return [row["predictions"][0]["found"][0]["values"][0] for row in read_rows(output) if row["sha256"]]


def test_an_id_that_a_release_wrote_is_recognized():
    assert "j0d00a26e079" in possible_ids(Job(b"model", Settings(), None))
