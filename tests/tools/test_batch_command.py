import hashlib
import json
import subprocess
import sys

import pytest

from featherlite.commands import batch
from support.commands import answers, cli, make_files, mirror, read_rows, running_total, save

MODEL = mirror((1, 1))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEATHERLITE_BACKEND", "reference")  # so that no worker process spends its time compiling


def test_processes_give_every_file_its_row_in_order(tmp_path):
    wanted = make_files(tmp_path, 30)
    assert batch(MODEL, "in", output="out.jsonl", workers=2).errors == 0
    assert answers("out.jsonl") == wanted


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_a_bad_file_is_an_error_row_and_the_rest_go_on(tmp_path, output):
    make_files(tmp_path, 3)
    save(tmp_path / "in" / "001.json", "[1,")
    save(tmp_path / "in" / ".DS_Store", "")
    for _ in range(2):
        printed = cli("batch", save(tmp_path / "m", MODEL), "in", "-o", output, "--workers", 1)
        assert printed.status == 3 and "3 files" in printed.out and "1 with errors" in printed.out
        assert ["not valid JSON" in (row["error"] or "") for row in read_rows(output)] == [False, True, False]


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_a_job_cut_off_anywhere_resumes_to_the_same_file(tmp_path, output):
    make_files(tmp_path, 3)
    batch(MODEL, "in", output=output, workers=1)
    whole = (tmp_path / output).read_bytes()
    line_ends = [at for at, byte in enumerate(whole) if byte == ord("\n")]
    for cut in {0, 3, *(end + offset for end in line_ends for offset in (-20, 0, 1, 2))}:
        save(tmp_path / output, whole[:cut])
        result = batch(MODEL, "in", output=output, workers=1)
        assert (tmp_path / output).read_bytes() == whole
        assert result.resumed == max(0, whole[:cut].count(b"\n") - output.endswith("csv"))


def test_resuming_knows_files_by_any_path_and_takes_new_ones(tmp_path, monkeypatch):
    wanted = make_files(tmp_path, 4)
    batch(MODEL, "./in/00[12].json", output="out.jsonl", workers=1)
    monkeypatch.chdir("in")
    assert batch(MODEL, ".", tmp_path, output="../out.jsonl", workers=1).resumed == 2
    assert sorted(answers("../out.jsonl")) == wanted


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("out.csv", "my,own\n1,2\n", "not written by"),
        ("out.csv", "my,own", "not written by"),
        ("out.jsonl", '{"mine": 1}', "not written by"),
        ("out.jsonl", "[]\n", "not written by"),
        ("out.jsonl", '{"format": 3}\n', "format 3, from a later"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(tmp_path, name, content, cause):
    make_files(tmp_path, 1)
    with pytest.raises(ValueError, match=cause):
        batch(MODEL, "in", output=save(tmp_path / name, content), workers=1)
    assert (tmp_path / name).read_text() == content


def test_results_of_another_job_are_not_mixed_in(tmp_path):
    make_files(tmp_path, 1)
    batch(MODEL, "in", output="out.csv", workers=1)
    assert batch(MODEL, "in", output="out.csv", workers=1, threads=2, backend="reference").resumed == 1
    for model, settings in ((running_total(), {}), (MODEL, {"rounding": "micro"})):
        with pytest.raises(ValueError, match="another model, or other settings"):
            batch(model, "in", output="out.csv", workers=1, **settings)


def test_format_2_keeps_its_fields(tmp_path):
    make_files(tmp_path, 1)
    for output in ("out.jsonl", "out.csv"):
        batch(MODEL, "in", output=output, workers=1, task="classes")
    found = [{"number": 0, "label": None, "score": 0}]
    [row] = read_rows("out.jsonl")
    predictions = [{"source": "in/000.json", "task": "classes", "found": found}]
    origin = {"answers_version": 2, "sha256": hashlib.sha256(b"0").hexdigest()}
    assert (
        row
        == {"format": 2, "job": row["job"], "file": "in/000.json", "error": None, "predictions": predictions} | origin
    )
    assert list(read_rows("out.csv")[0]) == [
        "format",
        "job",
        "file",
        "error",
        "label",
        "number",
        "score",
        "predictions",
        *origin,
    ]


def test_state_does_not_leak_between_files(tmp_path):
    wanted = make_files(tmp_path, 4)
    batch(running_total(), "in", output="out.jsonl", workers=1)
    assert answers("out.jsonl") == wanted


def test_names_and_labels_stay_text_in_a_spreadsheet(tmp_path):
    labels = save(tmp_path / "labels.json", json.dumps(['=HYPERLINK("a")\nb']))
    for name in ("=1+1.json", "'=1+1.json", "a,é.json"):
        save(tmp_path / name, "-3")
    for _ in range(2):
        batch(MODEL, "*.json", output="out.csv", workers=1, task="classes", labels=labels)
    rows = read_rows("out.csv")
    assert [row["file"] for row in rows] == ["''=1+1.json", "'=1+1.json", "a,é.json"]
    assert (rows[0]["label"], rows[0]["score"]) == ('\'=HYPERLINK("a")\\nb', "-3.0")


def test_a_malformed_cluster_address_is_refused(tmp_path):
    pytest.importorskip("distributed", reason="the cluster extra is not installed")
    make_files(tmp_path, 1)
    with pytest.raises(RuntimeError, match="cannot reach a Dask scheduler at nonsense://"):
        batch(MODEL, "in", output="out.csv", cluster="nonsense://")


@pytest.fixture
def cluster():
    """A scheduler in this process, and two worker processes, all on loopback with no dashboard."""
    distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")
    options = {"host": "127.0.0.1", "scheduler_port": 0, "protocol": "tcp://", "dashboard_address": None}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    # Otherwise the scheduler spends 30 seconds calling the dead worker for a result that it held.
    impatient = pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "3s"})
    with impatient, distributed.LocalCluster(n_workers=0, scheduler_kwargs=quiet, **options) as local:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address, "--host", "127.0.0.1"]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with distributed.Client(local, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            yield local, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_finishes_the_job_when_a_worker_is_killed_midway(tmp_path, cluster):
    (local, workers), wanted = cluster, make_files(tmp_path, 60)
    busy = []

    def kill_one_midway(done, total):
        if done == 20:
            busy.extend(bool(w.processing or w.has_what) for w in list(local.scheduler.workers.values()))
            workers[0].kill()

    result = batch(MODEL, "in", output="out.jsonl", cluster=local.scheduler_address, progress=kill_one_midway)
    assert (result.errors, answers("out.jsonl")) == (0, wanted)
    assert (len(busy), any(busy), len(local.scheduler.workers)) == (2, True, 1)
