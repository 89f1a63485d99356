"""Build the wheel, install it alone in a new environment, and use it outside the checkout.

The tests run on an editable install with every extra, where a forgotten dependency or data file cannot show.
"""

import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
IMPORT_ALL = """
import importlib, pkgutil, gnssrx
for module in pkgutil.walk_packages(gnssrx.__path__, "gnssrx."):
    if module.name != "gnssrx.analysis.audit.network":  # needs the neural extra
        importlib.import_module(module.name)
"""


def build_wheel(directory: Path) -> Path:
    """Build from the source archive, which excludes stale files in build/."""
    subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", directory, ROOT], check=True)
    [wheel] = directory.glob("*.whl")
    files = (path for path in (ROOT / "gnssrx").rglob("[!.]*") if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(wheel) as archive:
        if missing := {path.relative_to(ROOT).as_posix() for path in files} - set(archive.namelist()):
            sys.exit(f"The wheel lacks {', '.join(sorted(missing))}. Add to package-data in pyproject.toml.")
    return wheel


def run_installed_commands(wheel: Path, directory: Path) -> None:
    venv.create(directory / "env", with_pip=True)
    programs = directory / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    # Compiling for a generic processor shows that the kernels need no AVX2.
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
    for program, *arguments in (
        ["python", "-m", "pip", "install", "--quiet", "--no-compile", wheel],
        ["python", "-c", IMPORT_ALL],
        ["gnssrx", "demo"],
        ["gnssrx", "simulate", "clean", "--duration=2", "-o", "sky"],
        ["gnssrx", "track", "sky.sigmf-meta"],
    ):
        subprocess.run([programs / program, *arguments], cwd=directory, env=environment, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_installed_commands(build_wheel(Path(scratch)), Path(scratch))
