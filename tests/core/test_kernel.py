import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gnssrx

SCRIPT = """
import logging
logging.basicConfig(level="INFO")
from gnssrx.caller import double_value
print(double_value(), len(double_value.stats.cache_hits))
"""


def create_package(directory, import_line="from gnssrx.values.inner import VALUE", expression="VALUE"):
    package = directory / "gnssrx"
    shutil.copytree(Path(gnssrx.__file__).parent / "core", package / "core")
    (package / "__init__.py").touch()
    (package / "values").mkdir()
    (package / "values" / "__init__.py").write_text("from gnssrx.values.inner import VALUE\n")
    (package / "values" / "inner.py").write_text("VALUE = 1\n")
    (package / "caller.py").write_text(
        f"from gnssrx.core.kernel import kernel\n{import_line}\n@kernel\ndef double_value(): return 2 * {expression}\n"
    )
    return package


def run_kernel(directory, preamble="", **variables):
    """Return the kernel's result, and whether it was loaded from the cache."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CACHE")} | variables
    command = [sys.executable, "-B", "-c", preamble + SCRIPT]
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=True)
    result, cache_hit_count = map(int, process.stdout.split())
    return result, cache_hit_count > 0


@pytest.mark.parametrize(
    ("import_line", "expression"),
    [
        ("from gnssrx.values.inner import VALUE", "VALUE"),
        ("from gnssrx.values import VALUE", "VALUE"),
        ("from gnssrx.values import (\n    inner,\n)", "inner.VALUE"),
    ],
)
def test_cache_is_invalidated_by_change_in_imported_module(tmp_path, import_line, expression):
    package = create_package(tmp_path, import_line, expression)
    assert [run_kernel(tmp_path), run_kernel(tmp_path)] == [(2, False), (2, True)]
    (package / "values" / "inner.py").write_text("VALUE = 5\n")
    assert run_kernel(tmp_path) == (10, False)


def test_kernel_runs_without_writable_cache_directory(tmp_path):
    blocker = create_package(tmp_path) / "__pycache__"
    blocker.touch()  # a file in place of the directory stops even the superuser
    assert run_kernel(tmp_path, HOME=str(blocker), XDG_CACHE_HOME=str(blocker)) == (2, False)


@pytest.mark.parametrize(
    ("private_name", "changed_name"),
    [("caching.FunctionCache", "caching.Renamed"), ("import rtsys", "import renamed"), ("_cache_file", "_renamed")],
)
def test_kernel_falls_back_to_numba_cache_if_private_api_changes(tmp_path, private_name, changed_name):
    module = create_package(tmp_path) / "core" / "numba_internals.py"
    assert private_name in module.read_text()
    module.write_text(module.read_text().replace(private_name, changed_name))
    assert [run_kernel(tmp_path), run_kernel(tmp_path)] == [(2, False), (2, True)]
