"""The manual's Python runs, its commands parse, its link targets exist, and api.md lists every public name."""

import os
import re
import runpy
import shlex
import shutil
import struct
from pathlib import Path

import click
import pytest
from log_encoders import encode_ubx_frame
from matplotlib import pyplot

import gnssrx
from gnssrx.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Pages that create their recording with a command get one short recording under that name.
RECORDINGS = {"detect": "time-push", "position": "push", "report": "spoofed"}


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("docs") / "x.sigmf-data"
    gnssrx.simulate("time-push", path, duration_s=30, rate_hz=2.1e6)
    return path


def encode_rover_log():
    """Three minutes of NAV-SAT with one satellite."""
    payloads = (struct.pack("<IBB2x3B9x", 1000 * second, 1, 1, 0, 5, 44) for second in range(180))
    return b"".join(encode_ubx_frame(0x0135, payload) for payload in payloads)


@parametrize_pages([page for page in PAGES if find_code_blocks(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    shutil.copytree(ROOT / "data", "data")
    if name := RECORDINGS.get(page.stem):
        for suffix in (".sigmf-data", ".sigmf-meta"):
            os.link(request.getfixturevalue("recording").with_suffix(suffix), name + suffix)
    elif page.stem == "logs":
        Path("rover.ubx").write_bytes(encode_rover_log())
    elif page.stem == "batch":
        Path("example").mkdir()
        runpy.run_path("data/example_batch.py")["simulate_recordings"](Path("example"))
    names = {"__name__": "example"}
    for code in find_code_blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)
    pyplot.close("all")


@parametrize_pages(PAGES)
def test_commands_parse(page):
    inline = re.findall(r"`(gnssrx [a-z]+ [^`]*)`", page.read_text("utf-8"))
    lines = [line for block in find_code_blocks(page, "sh") for line in block.splitlines()]
    for step in (step for line in lines + inline for step in re.split(r"\||&&", line.partition(" #")[0])):
        if step.split()[:1] == ["gnssrx"]:
            name, *arguments = shlex.split(step)[1:]
            command = main.get_command(None, name)
            assert command, step
            command.make_parser(click.Context(command)).parse_args(arguments)


@parametrize_pages(PAGES)
def test_link_targets_exist(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], name


def test_api_page_lists_every_command_and_public_name():
    listed = set(re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "api.md").read_text("utf-8")))
    assert {*gnssrx.__all__, *(f"gnssrx {name}" for name in main.list_commands(None))} <= listed
