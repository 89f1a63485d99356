"""Planned, batched, single-precision FFTs from pyFFTW."""

import sys
import threading
from importlib import machinery, util
from types import ModuleType
from typing import Any


def _load_fftw() -> ModuleType:
    """pyFFTW's compiled core alone: the package also imports SciPy's and Dask's FFTs, which takes up to 0.6 s."""
    name = "pyfftw.pyfftw"
    if name in sys.modules:
        return sys.modules[name]
    package = util.find_spec("pyfftw")
    spec = package and machinery.PathFinder.find_spec(name, package.submodule_search_locations)
    if not spec or not spec.loader:
        raise ModuleNotFoundError("No module named 'pyfftw'", name="pyfftw")
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(name, None)  # so that a later `import pyfftw` binds it as usual
    return module


_fftw = _load_fftw()
_per_thread = threading.local()


def get_fft_plan(rows: int, length: int, *, inverse: bool = False) -> Any:
    """This thread's transform of each row: fill `input_array`, call `execute()`, read `output_array`. Not scaled."""
    plans = vars(_per_thread)
    key = f"{rows} x {length}, inverse {inverse}"
    if key not in plans:
        source, target = (_fftw.zeros_aligned((rows, length), "complex64") for _ in range(2))
        # Measuring would gain 8 % and cost 85 ms a plan, and its choice, hence the rounding, would vary by run.
        direction = "FFTW_BACKWARD" if inverse else "FFTW_FORWARD"
        plans[key] = _fftw.FFTW(source, target, direction=direction, flags=("FFTW_ESTIMATE", "FFTW_DESTROY_INPUT"))
    return plans[key]
