import math
from pathlib import Path

import pytest

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.datasets.manifest import read_manifest

MANIFESTS = sorted((Path(__file__).parents[2] / "data" / "manifests").glob("*.toml"))


def test_manifest_matches_each_recording_once_and_takes_labels_from_paths(tmp_path):
    for name in ("a[1].bin", "jam_0.5.sigmf-data", "jam_0.5.sigmf-meta", "jam_2.dat", "jam_2.mat", "jam.txt"):
        (tmp_path / name).touch()
    text = """
        [defaults]
        session = 7
        [[recording]]
        files = "a[1].bin"
        class = "Nominal"
        [[recording]]
        files = ["jam*", "jam_2.*"]
        path_labels = '_(?P<severity>[\\d.]+)\\.'
        class = "Time spoofing"
        onset_s = 3
    """
    (tmp_path / "m.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    recordings = read_manifest(tmp_path / "m.toml").recordings
    assert [(each.name, each.session, each.severity) for each in recordings] == [
        ("a[1].bin", "7", None), ("jam_0.5.sigmf-data", "7", 0.5), ("jam_2.dat", "7", 2),
    ]  # fmt: skip
    assert [(span.impairment, span.start, span.end) for span in recordings[1].spans] == [("time_spoofing", 3, math.inf)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"clas": "x"}, "'clas' is not a setting of a recording. Did you mean class"),
        ({}, "it has no class"),
        ({"class": "x", "severity": "high"}, "must be a number"),
        ({"class": "x", "guard_s": math.nan}, "guard_s=nan"),
        ({"class": "nominal", "onset_s": 1}, "onset_s needs the class"),
        ({"class": "x", "spans": [{"start_s": 5, "end_s": 2}]}, "end_s=2 must be greater than start_s=5"),
        ({"class": "x", "spans": [{"begin": 5}]}, "not a setting of a span"),
        ({"class": "x", "touches": "L1"}, "touches has 'L1'"),
        ({"class": "x", "path_labels": "(?P<kind>.)"}, "group called kind"),
        ({"class": "x", "path_labels": "("}, "not a regular expression"),
        ({"class": "x", "reader": "texbat"}, "one of jammertest, yunnan"),
        ({"class": "x", "nav": "none.rnx"}, "nav matches no file"),
    ],
)
def test_error_names_its_entry(tmp_path, entry, message):
    (tmp_path / "a.bin").touch()
    manifest = {"recording": [{"files": "a.bin", "class": "nominal"}, {"files": "*.bin", **entry}]}
    with pytest.raises(GnssrxError, match=rf"entry 2 \(\*\.bin\): .*{message}"):
        read_manifest(manifest, tmp_path)


@pytest.mark.parametrize("path", MANIFESTS, ids=lambda path: path.stem)
def test_shipped_manifest_is_valid_and_reports_its_missing_files(path, tmp_path):
    manifest = read_manifest(path, tmp_path)
    assert manifest.name and manifest.missing and not manifest.recordings
