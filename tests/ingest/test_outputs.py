import errno
import os
import subprocess
import sys

import pytest

from gnssrx import GnssrxError
from gnssrx.ingest.outputs import OutputTransaction
from gnssrx.ingest.sigmf import write_sigmf


def read_directory(directory):
    return {str(p.relative_to(directory)): p.read_text() if p.is_file() else None for p in directory.rglob("*")}


@pytest.fixture
def existing(tmp_path):
    (tmp_path / "x.csv").write_text("old")
    return tmp_path / "x.csv"


def test_existing_file_needs_force(existing):
    with pytest.raises(GnssrxError, match=r"x\.csv exists"), OutputTransaction(force=False) as outputs:
        outputs.claim_file(existing)
    assert read_directory(existing.parent) == {"x.csv": "old"}


def test_file_is_replaced_on_success_and_keeps_mode_and_link(existing):
    existing.chmod(0o600)
    (link := existing.with_name("link.csv")).symlink_to(existing)
    with OutputTransaction(force=True) as outputs:
        outputs.claim_file(link).write_text("new")
        assert existing.read_text() == "old"
    assert read_directory(existing.parent) == {"x.csv": "new", "link.csv": "new"}
    assert link.is_symlink() and existing.stat().st_mode & 0o777 == 0o600


def test_full_disk_keeps_previous_file_and_names_it(existing):
    with pytest.raises(GnssrxError, match=r"x\.csv cannot be written"), OutputTransaction(force=True) as outputs:
        outputs.claim_file(existing).write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert read_directory(existing.parent) == {"x.csv": "old"}


def test_growing_file_is_written_in_place_when_new_and_as_partial_otherwise(tmp_path, caplog):
    for text, expected in (("1", {"x.h5": "1"}), ("2", {"x.h5": "1", "x.partial.h5": "2"})):
        with pytest.raises(KeyboardInterrupt), OutputTransaction(force=True) as outputs:
            outputs.claim_growing_files(tmp_path / "x.h5")[0].write_text(text)
            raise KeyboardInterrupt
        assert read_directory(tmp_path) == expected
    assert "x.partial.h5" in caplog.text
    os.utime(tmp_path / "x.partial.h5", (0, 0))
    with OutputTransaction(force=True) as outputs:
        outputs.claim_growing_files(tmp_path / "x.h5")[0].write_text("3")
    assert read_directory(tmp_path) == {"x.h5": "3"}


@pytest.mark.parametrize("claim", [OutputTransaction.claim_file, OutputTransaction.claim_directory])
def test_claim_excludes_other_runs_and_second_claim(tmp_path, claim):
    with OutputTransaction(force=True) as first:
        claim(first, tmp_path / "x")
        with pytest.raises(GnssrxError, match="another run"), OutputTransaction(force=True) as second:
            claim(second, tmp_path / "x")
        with pytest.raises(GnssrxError, match="two outputs"):
            claim(first, tmp_path / ".." / tmp_path.name / "x")


def test_claim_of_killed_process_is_released(tmp_path):
    code = "import os; from gnssrx.ingest.outputs import *; o = OutputTransaction(force=False); "
    subprocess.run([sys.executable, "-c", code + "o.claim_file('x').touch(); os._exit(0)"], cwd=tmp_path, check=True)
    with OutputTransaction(force=False) as outputs:
        outputs.claim_file(tmp_path / "x").write_text("new")
    assert read_directory(tmp_path) == {"x": "new"}


@pytest.mark.parametrize(("source", "output"), [("x.sigmf-meta", "x.sigmf-data"), ("x.sigmf-data", "x.sigmf-meta")])
def test_sidecar_and_data_file_are_protected(tmp_path, source, output):
    (tmp_path / "x.sigmf-data").write_bytes(bytes(100))
    write_sigmf(tmp_path / "x.sigmf-meta", format="ci8", rate_hz=4e6)
    with (
        pytest.raises(GnssrxError, match="is an input"),
        OutputTransaction(force=True, inputs=[tmp_path / source]) as o,
    ):
        o.claim_file(tmp_path / output)


def test_open_file_is_protected(existing):
    with existing.open("rb") as file, pytest.raises(GnssrxError, match="is an input"):
        OutputTransaction(force=True, inputs=[None, [file]]).claim_file(existing)


@pytest.mark.parametrize("grows", [False, True])
def test_directory_keeps_other_files_and_drops_stale_ones(tmp_path, grows):
    (directory := tmp_path / "dumps").mkdir()
    for name in ("1.dat", "2.dat", "notes.txt"):
        (directory / name).write_text("old")
    with OutputTransaction(force=True) as outputs:
        (outputs.claim_directory(directory, stale_patterns=["*.dat"], grows=grows) / "1.dat").write_text("new")
        assert (directory / "1.dat").read_text() == "old"
    assert read_directory(tmp_path) == {"dumps": None, "dumps/1.dat": "new", "dumps/notes.txt": "old"}


def test_directory_commit_replaces_no_input(existing):
    with pytest.raises(GnssrxError, match="is an input"), OutputTransaction(force=True, inputs=[existing]) as outputs:
        (outputs.claim_directory(existing.parent) / "x.csv").write_text("new")
    assert read_directory(existing.parent) == {"x.csv": "old"}


def test_failed_run_leaves_no_new_directory(tmp_path):
    with pytest.raises(ZeroDivisionError), OutputTransaction(force=False) as outputs:
        (outputs.claim_directory(tmp_path / "study") / "study.json").write_text(str(1 / 0))
    assert read_directory(tmp_path) == {}
