"""No file, folder or second job makes a batch lose or double a row."""

import errno
import multiprocessing
import os
import sys
import warnings
from pathlib import Path

import pytest

from featherlite.commands import batch
from featherlite.models.settings import Settings
from featherlite.tools.jobs.job import Job
from featherlite.tools.jobs.pools import local_pool
from support.child import python
from support.commands import answers, make_files, mirror, read_rows, save

pytestmark = pytest.mark.thorough
MODEL = mirror((1, 1))
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows restricts links and file names")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEATHERLITE_BACKEND", "reference")


def errors(path):
    return {row["file"]: row["error"] for row in read_rows(path) if row["error"]}


def test_a_huge_file_is_refused_by_its_size_unread(tmp_path, monkeypatch):
    make_files(tmp_path, 2)
    os.truncate(save(tmp_path / "in" / "0.mp4", ""), 2**20 * 257)
    read = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: pytest.fail("read") if path.suffix == ".mp4" else read(path))
    assert batch(MODEL, "in", output="out.jsonl", workers=1).files == 3
    assert errors("out.jsonl") == {"in/0.mp4": "in/0.mp4 has 257.0 MiB, and the most is 256 (--max-file-mib)"}
    assert batch(MODEL, "in", output="strict.jsonl", workers=1, max_file_mib=1e-7).errors == 3


def test_a_worker_that_is_killed_from_outside_costs_no_row(tmp_path):
    wanted = make_files(tmp_path, 30)
    others = set(multiprocessing.active_children())

    def kill_the_worker(done, total):
        if done == 3:
            (worker,) = set(multiprocessing.active_children()) - others
            worker.terminate()

    batch(MODEL, "in", output="out.jsonl", workers=1, isolate=True, progress=kill_the_worker)
    assert answers("out.jsonl") == wanted and set(multiprocessing.active_children()) == others


def test_a_pool_may_be_wider_than_windows_can_wait_on(tmp_path):
    with local_pool(Job(MODEL, Settings(), None), 62) as pool:
        assert pool.width() == 62
        assert pool.submit([save(tmp_path / "x.json", "4")])()[0].predictions[0]["found"][0]["values"] == [4]


@pytest.mark.parametrize("source", ["in", os.path.join("in", "*.json"), os.path.join("in", "**")])
def test_a_row_spells_its_paths_with_slashes_on_every_system(tmp_path, source):
    make_files(tmp_path, 1)
    batch(MODEL, source, output="out.jsonl", workers=1)
    (row,) = read_rows("out.jsonl")
    assert (row["file"], row["predictions"][0]["source"]) == ("in/000.json", "in/000.json")


def test_a_fault_in_the_job_is_raised_and_blames_no_file():
    with local_pool(Job(b"junk", Settings(), None), 2) as pool, pytest.raises(ValueError):
        pool.submit("x.json")()


@pytest.mark.parametrize("source", ["in", "in/**/*.json"])
def test_an_unreadable_folder_is_an_error_row(tmp_path, monkeypatch, source):
    make_files(tmp_path, 2)
    (tmp_path / "in" / "locked").mkdir()
    save(tmp_path / "in" / "locked" / "9.json", "9")
    scandir = os.scandir

    def refusing(path):  # permissions would not stop the superuser
        if os.path.basename(path) == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing)
        assert batch(MODEL, source, output="out.csv", workers=1).files == 3
    assert errors("out.csv") == {"in/locked": "cannot list the folder in/locked: Permission denied"}
    batch(MODEL, source, output="out.csv", workers=1)
    assert [row["file"] for row in read_rows("out.csv")][2:] == ["in/locked", "in/locked/9.json"]


@posix_only
@pytest.mark.parametrize("source", ["in", "in/**", "**/*.json", "in/*"])
def test_links_that_loop_end_neither_the_job_nor_its_listing(tmp_path, source):
    make_files(tmp_path, 2)
    for name, target in {"self.json": "self.json", "here": ".", "again": ".", "up": "../in"}.items():
        (tmp_path / "in" / name).symlink_to(target)
    assert batch(MODEL, source, output="out.jsonl", workers=1).files == 3
    assert errors("out.jsonl") == {"in/self.json": f"cannot open in/self.json: {os.strerror(errno.ELOOP)}"}


def test_a_second_job_into_one_file_is_refused(tmp_path):
    wanted, refusals = make_files(tmp_path, 2), []

    def start_another(done, total):
        with pytest.raises(ValueError, match="another job is writing") as refusal:
            batch(MODEL, "in", output=tmp_path / "out.csv", workers=1)
        refusals.append(refusal)

    batch(MODEL, "in", output="out.csv", workers=1, progress=start_another)
    assert (len(refusals), answers("out.csv")) == (2, wanted)


@posix_only
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_locked_another_way_or_refused(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    if code == errno.ENOSYS:
        with warnings.catch_warnings(action="ignore"):
            test_a_second_job_into_one_file_is_refused(tmp_path)
    else:
        make_files(tmp_path, 1)
        with pytest.raises(ValueError, match=f"cannot lock out.csv against a second job: {os.strerror(code)}"):
            batch(MODEL, "in", output="out.csv", workers=1)
        assert not os.path.exists("out.csv")


def test_a_script_needs_no_main_guard_and_its_workers_end_when_it_dies(tmp_path):
    wanted = make_files(tmp_path, 3)
    job = f"batch({MODEL}, 'in', output='out.csv', workers=1, isolate=True, progress=lambda *_: os._exit(9))"
    script = save(tmp_path / "script.py", f"import os; from featherlite.commands import batch; {job}")
    # The worker shares the script's output, so this call returns only when the worker has ended too.
    assert (python(str(script)).returncode, answers("out.csv")) == (9, wanted[:1])


def test_a_job_that_dies_leaves_no_lock(tmp_path):
    wanted = make_files(tmp_path, 3)
    job = f"batch({MODEL}, 'in', output='out.csv', workers=1, progress=lambda *_: os._exit(9))"
    assert python("-c", f"import os; from featherlite.commands import batch; {job}").returncode == 9
    assert batch(MODEL, "in", output="out.csv", workers=1).resumed == 1
    assert (answers("out.csv"), sorted(os.listdir())) == (wanted, [".out.csv.lock", "in", "out.csv"])


@posix_only
@pytest.mark.parametrize("earlier", [[0], [1], [0, 1]])
def test_a_newline_and_its_spelling_are_two_names(tmp_path, earlier):
    names = ["a\nb.json", "a\\nb.json"]
    for number in earlier:
        save(tmp_path / names[number], str(number))
    batch(MODEL, "*.json", output="out.csv", workers=1)
    for number, name in enumerate(names):
        save(tmp_path / name, str(number))
    assert [batch(MODEL, "*.json", output="out.csv", workers=1).resumed for _ in range(2)] == [len(earlier), 2]
    assert sorted(number for _, number in answers("out.csv")) == [0, 1]
    assert dict(answers("out.csv")) == {"./a\\nb.json": 0, "a\\nb.json": 1}
