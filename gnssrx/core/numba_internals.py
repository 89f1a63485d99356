"""All that relies on private Numba APIs: a cache that follows imports, and inner kernels without machine code."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import Linkage
from numba.core import caching, codegen, compiler
from numba.core.cpu import CPUTargetOptions
from numba.core.runtime import rtsys

from gnssrx.core.source_digest import compute_source_digest


@functools.cache
def log_compilation_notice() -> None:
    logging.getLogger(__name__).info("Compiling for this processor. Later runs start at once.")


class SourceDigestCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's own cache misses a change to a callee or a constant in another file; this one does not."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = compute_source_digest(Path(function.__code__.co_filename))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class first imports all of Numba's compiler, 0.3 s that cached code does not need.
        rtsys.initialize(context)
        compiled = self._load_overload(signature, context)
        if compiled is None:
            log_compilation_notice()
        return compiled


class _LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Numba optimises and emits each function again for every level of callers. Here only the outermost does."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for linked, own in zip(self._shared_module.functions, self._final_module.functions, strict=True):
            if not own.is_declaration:
                linked.linkage = Linkage.linkonce_odr if own.linkage == Linkage.external else own.linkage
                own.linkage = Linkage.available_externally


class _LinkOnlyCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _require_attributes(*owners_and_names: tuple[Any, str]) -> None:
    for owner, name in owners_and_names:
        getattr(owner, name)


def create_kernel(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Return a cached dispatcher. Raises AttributeError if a private Numba attribute is absent."""
    dispatcher, cache = numba.njit(function, _nrt=True, **options), SourceDigestCache(function)
    _require_attributes(
        (dispatcher, "_cache"), (cache, "_load_overload"), (rtsys, "initialize"), (CPUTargetOptions, "_nrt")
    )
    dispatcher._cache = cache
    return dispatcher


def create_inner_kernel(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Return a dispatcher that only kernels can call. It needs no cache, since its callers hold its code."""
    _require_attributes((CPUTargetOptions, "_nrt"), (codegen.JITCodeLibrary, "_optimize_final_module"))
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, pipeline_class=_LinkOnlyCompiler, _nrt=False, forceinline=True, **wrappers, **options)
