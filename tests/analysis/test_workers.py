import functools
import json
import operator
import os
import socket
import subprocess
import sys

import pytest
from corpus_samples import write_jammertest_scenario

import gnssrx
from gnssrx.analysis.workers import WorkerPool

MANIFEST = """
channels = "cn0_dbhz"
scoring = "absolute"
[[recording]]
files = "data/*/*"
reader = "jammertest"
label_shift_s = -7200
path_labels = '/(?P<condition>\\w+)/'
"""


@pytest.fixture(scope="module")
def twelve_logs(tmp_path_factory):
    """A manifest of twelve logs, and its artifact from local processes."""
    directory = tmp_path_factory.mktemp("dozen")
    for n in range(12):
        write_jammertest_scenario(
            directory / "data" / "ab"[n % 2] / str(n), drop_db=2 - n % 2, seconds=60, window=(30,), seed=n
        )
    (directory / "m.toml").write_text(MANIFEST)
    return directory / "m.toml", gnssrx.batch(directory / "m.toml", workers=2).artifact


def test_job_that_terminates_its_process_fails_alone():
    jobs = {"fatal": functools.partial(os._exit, 1), "raising": functools.partial(operator.truediv, 1, 0)}
    outcomes = dict(WorkerPool(2).run_jobs(jobs | {n: functools.partial(abs, -n) for n in range(4)}))
    assert "process terminated" in str(outcomes.pop("fatal"))
    assert isinstance(outcomes.pop("raising"), ZeroDivisionError)
    assert outcomes == {0: 0, 1: 1, 2: 2, 3: 3}


def test_killed_run_leaves_no_worker_and_resumes_to_the_same_artifact(twelve_logs, tmp_path, caplog):
    caplog.set_level("INFO", "gnssrx")
    manifest, expected = twelve_logs
    command = [sys.executable, "-c", "from gnssrx.cli.main import main; main()", "batch", manifest, "-o", tmp_path]
    with subprocess.Popen([*command, "--workers=1"], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("[3/12]"))
        process.kill()
        process.communicate(timeout=120)  # Its workers share the pipe, which ends only when they have.
    assert not (tmp_path / "batch.json").exists()
    gnssrx.batch(manifest, tmp_path, workers=1)
    assert "of 12 recordings are cached" in caplog.text
    assert json.loads((tmp_path / "batch.json").read_text()) == expected


def test_dask_gives_the_same_artifact_when_a_worker_is_killed(twelve_logs, tmp_path):
    distributed = pytest.importorskip("distributed")
    manifest, expected = twelve_logs

    class ExitOnce(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        client.register_plugin(ExitOnce())
        assert gnssrx.batch(manifest, scheduler=cluster.scheduler_address).artifact == expected
    assert (tmp_path / "died").exists()


def test_unreachable_scheduler_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("gnssrx.analysis.workers._CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(gnssrx.GnssrxError, match="no Dask scheduler responds"):
            dict(WorkerPool(scheduler=f"127.0.0.1:{unused.getsockname()[1]}").run_jobs({1: int}))


@pytest.mark.parametrize("settings", [{"workers": 0}, {"workers": 2, "scheduler": "x"}])
def test_invalid_pool_settings_are_rejected(settings):
    with pytest.raises(gnssrx.GnssrxError, match="workers"):
        WorkerPool(**settings)
