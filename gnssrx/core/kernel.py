"""The decorators that compile and cache every Numba kernel."""

from collections.abc import Callable
from typing import Any, cast

import numba

# Full fastmath would add nnan and ninf, which delete checks for NaN.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"}}


def _compile_lazily[Function: Callable[..., Any]](function: Function, *, is_inner: bool) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    try:
        try:
            from gnssrx.core.numba_internals import create_inner_kernel, create_kernel

            dispatcher = (create_inner_kernel if is_inner else create_kernel)(function, _OPTIONS)
        except ImportError, AttributeError, TypeError:  # a private Numba API has changed
            dispatcher = numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # no cache directory is writable: compile on every run
        dispatcher = numba.njit(function, **_OPTIONS)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first call, without the GIL, and cache the machine code for later runs."""
    return _compile_lazily(function, is_inner=False)


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that allocates no array and that Python never calls: it is inlined, and counts no references."""
    return _compile_lazily(function, is_inner=True)
