"""Write a scene's samples and its truth to files, or return them as an array."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Unpack

from numpy.typing import NDArray

from gnssrx.core.argument_types import check_argument_type
from gnssrx.core.display import Displayable, Summary
from gnssrx.core.recording import PathLike
from gnssrx.ingest.outputs import OutputTransaction
from gnssrx.ingest.samples import sample_format
from gnssrx.ingest.sigmf import Annotation, write_sigmf
from gnssrx.synth.generate import byte_blocks, generate_samples
from gnssrx.synth.options import SceneOptions
from gnssrx.synth.scene import Scene
from gnssrx.synth.scene_file import read_scene_definition
from gnssrx.synth.truth import describe_truth
from gnssrx.synth.validation import require

MAX_SAMPLES_IN_MEMORY = 500_000_000

type ProgressCallback = Callable[[float, float], None]


@dataclass(frozen=True, repr=False)
class Simulation(Displayable):
    """The result of `simulate`.

    Attributes:
        scene: The scene, which holds the truth.
        samples: The samples, if there was no output.
        data_path: The sample file, if one was written.
        meta_path: Its SigMF metadata.
    """

    scene: Scene
    samples: NDArray[Any] | None = None
    data_path: Path | None = None
    meta_path: Path | None = None

    def summarise(self) -> Summary:
        summary = self.scene.summarise()
        if self.samples is None:
            output = str(self.data_path or "standard output")
        else:
            output = f"{len(self.samples):,} {self.samples.dtype} samples"
        return summary._replace(title=f"Simulation: {output}. {summary.title}")


def simulate(
    scene: Scene | PathLike = "clean",
    output: PathLike | None = None,
    *,
    force: bool = False,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
    **settings: Unpack[SceneOptions],
) -> Simulation:
    """Generate a recording with known truth.

    Args:
        scene: A `Scene`, the name of a preset, or a TOML scene file.
        output: The sample file, which gets SigMF metadata with the truth beside it, or "-" for standard output.
            Without it the samples are returned, before the format's rounding.
        force: Replace existing output files.
        threads: Worker threads. By default one per core, up to 8. The samples do not depend on it.
        progress: Called with the seconds done and the total seconds.
        **settings: Overrides for a preset or a file, which `SceneOptions` lists.
    """
    check_argument_type("output", output, str | os.PathLike | None)
    build_scene: Callable[[], Scene]
    if isinstance(scene, Scene):
        given = [name for name, value in settings.items() if value is not None]
        require(not given, f"{', '.join(given)} can change a preset or a file. For a Scene, use replace().")
        front_end, build_scene, inputs = scene, lambda: scene, []
    else:
        definition = read_scene_definition(scene, **settings)
        front_end, build_scene, inputs = definition.front_end, definition.build_scene, [scene, definition.nav_paths]
    if output is None:
        require(
            front_end.sample_count <= MAX_SAMPLES_IN_MEMORY,
            f"{front_end.sample_count:,} samples are too many for one array, whose limit is {MAX_SAMPLES_IN_MEMORY:,}."
            " Give an `output`, or iterate over sample_blocks().",
        )
        built = build_scene()
        return Simulation(built, generate_samples(built, threads=threads))
    data_path = Path(output)
    require(not data_path.is_dir(), f"{output} is a directory, but `output` must name a file.")
    is_stdout = str(output) == "-"
    require(not (is_stdout and sys.stdout.isatty()), "Standard output is a terminal. Pipe it, or name an `output`.")
    if is_stdout or (data_path.exists() and not data_path.is_file()):  # a pipe or a device has no metadata beside it
        built = build_scene()
        with contextlib.nullcontext(sys.stdout.buffer) if is_stdout else data_path.open("wb") as file:
            _write_blocks(built, byte_blocks(built, threads=threads), file, progress)
        return Simulation(built, data_path=None if is_stdout else data_path)
    if data_path.suffix in ("", ".sigmf-meta", ".sigmf"):
        data_path = data_path.with_suffix(".sigmf-data")
    meta_path = data_path.with_suffix(".sigmf-meta")
    with OutputTransaction(force=force, inputs=inputs) as outputs:
        data_write_path, meta_write_path = outputs.claim_growing_files(data_path, meta_path)
        _require_free_space(front_end, data_path)
        built = build_scene()
        blocks = byte_blocks(built, threads=threads)
        _write_metadata(built, meta_write_path, data_write_path)  # first, so that a killed run leaves usable files
        with data_write_path.open("wb") as file:
            _write_blocks(built, blocks, file, progress)
        if data_write_path != data_path and data_path.suffix != ".sigmf-data":
            _write_metadata(built, meta_write_path, data_path)
    return Simulation(built, None, data_path, meta_path)


def _compute_size_bytes(scene: Scene) -> int:
    layout = sample_format(scene.format)
    return scene.sample_count // layout.frame_samples * layout.frame_bytes


def _require_free_space(scene: Scene, path: Path) -> None:
    size_bytes, free_bytes = _compute_size_bytes(scene), shutil.disk_usage(path.resolve().parent).free
    require(
        size_bytes < free_bytes,
        f"{path}: duration_s={scene.duration_s:g} needs {size_bytes / 1e9:.1f} GB, and {free_bytes / 1e9:.1f} GB are"
        " free. Shorten it, choose a smaller `format`, or write to standard output.",
    )


def _write_metadata(scene: Scene, meta_path: Path, data_path: Path) -> None:
    annotations = []
    for label in scene.labels:
        first_sample, end_sample = round(label.start_s * scene.rate_hz), round(label.end_s * scene.rate_hz)
        annotations.append(Annotation(first_sample, end_sample - first_sample, label.kind, label.comment))
    signal_labels = ", ".join(dict.fromkeys(satellite.signal.label for satellite in scene.satellites))
    write_sigmf(
        meta_path,
        format=scene.format,
        rate_hz=scene.rate_hz,
        if_hz=scene.if_hz,
        conjugate=scene.conjugate,
        start_time=scene.start_time,
        annotations=annotations,
        description=f"A scene simulated by gnssrx: {signal_labels or 'no satellites'}",
        data_name=data_path.name,
        extra={"truth": describe_truth(scene)},
    )


def _write_blocks(scene: Scene, blocks: Iterable[bytes], file: BinaryIO, progress: ProgressCallback | None) -> None:
    written_bytes, size_bytes = 0, max(_compute_size_bytes(scene), 1)
    for block in blocks:
        written_bytes += file.write(block)
        if progress:
            progress(scene.duration_s * written_bytes / size_bytes, scene.duration_s)
    file.flush()
