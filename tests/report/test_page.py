import base64
import io
import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gnssrx
from gnssrx.analysis.detect.result import Event
from gnssrx.analysis.overview import overview
from gnssrx.core.errors import GnssrxError
from gnssrx.navigation.pvt.geodesy import compute_azimuth_elevation, convert_ecef_to_geodetic
from gnssrx.report.recording_figures import SECTIONS, figures
from gnssrx.report.route_figures import position_and_clock, sky_plot
from gnssrx.report.signal_figures import cn0, peaks, timeline
from gnssrx.report.time_axes import NothingToDrawError, set_width
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene import Scene, random_sky
from gnssrx.synth.scene_file import load_scene

SAMPLE_OPTIONS = {"format": "ci8", "rate_hz": 2.5e6}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def get_attributes(self, *names, tag_name=None):
        return [attrs[n] for tag, attrs in self.tags for n in names if n in attrs and tag_name in (None, tag)]


def read_page(path):
    return Page(path.read_text("utf-8"))


@pytest.fixture(scope="module")
def scene():
    return load_scene("meaconing", duration_s=30, rate_hz=2.1e6)


@pytest.fixture(scope="module")
def spoofed(scene):
    """From a generator, which can be read only once."""
    return overview(byte_blocks(scene), taps_chips=[-1, -0.5, 0, 0.5, 1], systems="G", **scene.options)


@pytest.fixture(scope="module")
def written(spoofed, tmp_path_factory):
    name = '<script>alert("$x_$")</script> é.bin'.replace("/", "")
    return gnssrx.write_report(replace(spoofed, source=name), tmp_path_factory.mktemp("r") / "a.html", figures="pdf")


def test_page_has_verdict_first_and_every_panel(spoofed, written):
    page = read_page(written.output)
    assert spoofed.detection.status == "attacked"
    assert page.text.index(spoofed.detection.verdict) < page.text.index("Timeline")
    assert all(message in page.text for event in spoofed.detection.events for message in event.evidence)
    assert page.get_attributes("id", tag_name="figure") == [path.stem for path in written.figures] == [
        "timeline", "cn0", "power", "spectrogram", "correlation", "peaks", "second_peaks", "sky_plot",
        "ground_track", "position_and_clock",
    ]  # fmt: skip
    assert all(path.read_bytes().startswith(b"%PDF") for path in written.figures)
    assert written.output.stat().st_size < 5e6


def test_page_has_no_external_resources(written):
    page = read_page(written.output)
    assert {link[0] for link in page.get_attributes("href", tag_name="a")} == {"#"}
    assert {link[1:] for link in page.get_attributes("href", tag_name="a")} <= set(page.get_attributes("id"))
    assert "url(" not in page.text and "@import" not in page.text
    for uri in page.get_attributes("src", "srcset"):
        head, data = uri.split(",")
        assert head == "data:image/png;base64"
        assert Image.open(io.BytesIO(base64.b64decode(data))).getcolors(50) is None  # more than 50 colours


def test_file_name_is_escaped(written):
    page = read_page(written.output)
    assert '<script>alert("$x_$")<script> é.bin' in page.text
    assert "script" not in dict(page.tags)


def test_figures_match_simulated_truth(scene, spoofed):
    strips = cn0(spoofed).axes[1]
    expected = dict(zip((t.get_text() for t in strips.get_yticklabels()), strips.images[0].get_array(), strict=True))
    for satellite in scene.satellites[: len(expected)]:
        assert np.ma.median(expected[f"G{satellite.prn:02}"][:150]) == pytest.approx(satellite.cn0_dbhz, abs=1.5)
    alarms_s = [time_s for line in timeline(spoofed).axes[0].lines for time_s in line.get_xdata()]
    assert sorted(alarms_s) == sorted(event.alarm_s for event in spoofed.detection.events)
    assert np.nanmax(np.abs(spoofed.route.east_north_up_m[:18])) < 20


def test_cn0_lines_are_labelled_without_overlap(spoofed):
    labels = cn0(spoofed).axes[0].texts
    assert {label.get_text() for label in labels} == {row.satellite for row in spoofed.satellites}
    heights = np.array([label.xy[1] for label in labels])
    assert np.diff(heights).min() > 0.07 and 0 < heights[0] < heights[-1] < 1


def test_degraded_verdict_is_shown(spoofed, tmp_path):
    event = Event("degradation", 5, 6, 9, False, ("G02",), ("cn0_drop = 9",))
    detection = replace(spoofed.detection, status="degraded", events=(event,))
    result = replace(spoofed, detection=detection, samples=None, route=None, sky=None, observables={})
    page = read_page(gnssrx.write_report(result, tmp_path / "a.html").output)
    assert "verdict degraded" in page.get_attributes("class") and "Degradation, 5 to 9 s" in page.text


def test_sky_plot_has_north_up_and_east_right(spoofed):
    axes = sky_plot(spoofed).axes[0]
    position_m = np.array([6378137.0, 0, 0])  # Here east is y and north is z.
    directions = np.array([[1e-9, 1, 0], [1e-9, 0, 1], [1, 0, 0]])
    azimuth_rad, elevation_rad = compute_azimuth_elevation(directions, *convert_ecef_to_geodetic(position_m)[:2])
    on_axes = (axes.transData - axes.transAxes).transform(np.column_stack([azimuth_rad, np.degrees(elevation_rad)]))
    assert on_axes == pytest.approx(np.array([[1, 0.5], [0.5, 1], [0.5, 0.5]]), abs=1e-3)
    assert {text.get_text() for text in axes.texts} == {row.satellite for row in spoofed.satellites}


def test_time_axes_align_at_any_width(spoofed):
    narrowed, narrow = cn0(spoofed), position_and_clock(spoofed, 5)
    set_width(narrowed, 5)
    ends_px = [figure.axes[0].transData.transform([(0, 0), (30, 0)])[:, 0] for figure in (narrowed, narrow)]
    assert ends_px[0] == pytest.approx(ends_px[1])


def test_peaks_figure_draws_selected_satellite(spoofed):
    name = spoofed.satellites[0].satellite
    assert peaks(spoofed, satellites=[int(name[1:])]).axes[0].get_title("left").startswith(name)
    with pytest.raises(NothingToDrawError, match="E36 was never in lock"):
        peaks(spoofed, satellites=["E36"])


def test_page_limits_event_count(spoofed, tmp_path):
    events = tuple(Event("jamming", n / 40, n / 40, n / 40 + 0.01, False, (), ("Why.",)) for n in range(1000))
    modified = replace(spoofed, detection=replace(spoofed.detection, events=events), samples=None, route=None, sky=None)
    page = read_page(gnssrx.write_report(modified, tmp_path / "a.html").output)
    assert page.text.count("Why.") == 200 and "lists the last 800" in page.text


@pytest.mark.parametrize(
    ("data", "expected", "reason"),
    [
        (bytes(2_000_000), set(), "The samples are constant"),
        (np.random.default_rng(0).bytes(2_000_000), {"power", "spectrogram"}, "No satellite was ever in lock"),
    ],
    ids=["blank", "noise"],
)
@pytest.mark.filterwarnings("error")
def test_absent_panel_is_explained(tmp_path, data, expected, reason):
    page = read_page(gnssrx.write_report([data], tmp_path / "a.html", **SAMPLE_OPTIONS).output)
    assert set(page.get_attributes("id", tag_name="figure")) - {"timeline"} == expected
    assert page.get_attributes("class", tag_name="p").count("absence") + len(
        page.get_attributes("id", tag_name="figure")
    ) == len(SECTIONS)
    assert reason in page.text and "Cannot tell" in page.text


def test_tracks_without_early_and_late():
    scene = Scene(random_sky(2, seed=1), rate_hz=2.5e6, duration_s=1)
    names = figures(overview(byte_blocks(scene), taps_chips=[0], **scene.options))
    assert "cn0" in names and "correlation" not in names


@pytest.mark.parametrize(
    ("name", "expected", "reason"),
    [
        ("ubx/16dBatt_no_interference_coldstart.ubx.gz", {"power", "signals", "sky_plot"}, "no correlator taps"),
        ("field/logs/nmea_01.gz", {"system_comparison", "sky_plot", "ground_track"}, "the receiver's own"),
        ("rinex/delf0010.21o", {"cn0"}, "with --nav"),
        ("gnss-sdr/v0.0.21.dat", {"cn0", "correlation"}, "neither power nor AGC"),
        ("android/Pixel4_GnssLog.txt", {"cn0", "power"}, "A spectrogram needs samples"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_report_of_real_log(cli, shared_data, name, expected, reason):
    result = cli("report", shared_data / name, "-o", "-")
    page = Page(result.stdout)
    assert result.exit_code == 0
    assert expected <= set(page.get_attributes("id", tag_name="figure")) and reason in page.text
    assert gnssrx.detect(shared_data / name).verdict in page.text


def test_report_of_study_directory(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("study", "-o", "run.1", "--seeds=1", "--cases=60", "--permutations=20", "--draws=20", "--figures=none")
    artifact = json.loads((file := tmp_path / "run.1" / "study.json").read_text())
    record = json.loads(cli("report", "run.1", "--figures", "png", "--json").stdout)
    page = read_page(tmp_path / "run.1.report.html")
    assert record["output"] == "run.1.report.html" and len(record["figures"]) == 4
    assert all(each["evidence"] in page.text for each in artifact["verdicts"].values())
    del artifact["cells"]
    file.write_text(json.dumps(artifact))
    with pytest.raises(GnssrxError, match=r"study\.json is damaged"):
        gnssrx.write_report(file)


def test_report_of_audit_directory(cli, tmp_path):
    cli("audit", Path(__file__).parents[2] / "data" / "example_audit.csv", "-o", tmp_path / "a", "--figures=none")
    report = gnssrx.write_report(tmp_path / "a", tmp_path / "a.html")
    page = read_page(report.output)
    assert report.verdict == "Claims: 2 refuted." and "calibration" in page.get_attributes("id", tag_name="figure")
    assert page.get_attributes("class", tag_name="article") == ["card refuted"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "x.report.html exists"),
        (["-o", "x.bin", "--force"], "must end in .html"),
        (["-o", "x.PDF"], "set --figures"),
        (["-o", "."], "is a directory"),
        (["-o", "y.html", "--figures", "png"], "y.figures exists"),
    ],
)
def test_outputs_are_checked_before_any_work(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "y.figures").mkdir()
    for name in (kept := ("x.bin", "x.report.html", "y.figures/cn0.png")):
        (tmp_path / name).write_text("kept")
    result = cli("report", "x.bin", *arguments)
    assert result.exit_code == 1 and message in result.stderr
    assert {(tmp_path / name).read_text() for name in kept} == {"kept"}


def test_demo_position_error_and_output_size(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = cli("demo").stdout.splitlines()
    files = {path.name: path.stat().st_size for path in (tmp_path / "gnssrx-demo").iterdir()}
    assert sum(line.startswith("G") for line in lines) == 8
    assert float(lines[-1].removesuffix(" m from the truth").split()[-1]) < 5
    assert files.keys() == {"demo.tracks.h5", "demo.png", "demo.report.html"} and sum(files.values()) < 25e6
    assert "No attack found" in read_page(tmp_path / "gnssrx-demo" / "demo.report.html").text
    assert "--force" in cli("demo").stderr
