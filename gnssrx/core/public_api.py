"""What every function of the `gnssrx` namespace gains: checked argument types, and every keyword in `help()`."""

import difflib
import functools
import inspect
import typing
from annotationlib import Format, get_annotations
from collections.abc import Callable
from typing import Any

from gnssrx.core.argument_types import check_argument_type
from gnssrx.core.errors import ArgumentTypeError


def publish_function(function: Callable[..., Any], module_name: str) -> Callable[..., Any]:
    """Return `function` as an attribute of the module `module_name`, which is how `pickle` then finds it.

    `**options: Unpack[SomeTypedDict]` is expanded into keyword-only parameters, and the "Attributes:" section of that
    class's docstring is appended to the function's. An argument that does not fit its annotation, a missing one and an
    unknown keyword raise `ArgumentTypeError`.
    """
    options_class = _find_options_class(function)
    signature = _expand_signature(function, options_class, Format.FORWARDREF)

    @functools.wraps(function)
    def call_checked(*arguments: Any, **keywords: Any) -> Any:
        _check_arguments(function.__name__, signature, arguments, keywords)
        return function(*arguments, **keywords)

    call_checked.__module__ = module_name
    call_checked.__signature__ = _expand_signature(function, options_class, Format.STRING)  # type: ignore[attr-defined]
    if options_class and (attributes := inspect.cleandoc(options_class.__doc__ or "").partition("Attributes:")[2]):
        call_checked.__doc__ = f"{inspect.getdoc(function)}\n\nKeyword Args:{attributes}"
    return call_checked


def _find_options_class(function: Callable[..., Any]) -> type | None:
    annotations = get_annotations(function, format=Format.FORWARDREF).values()
    return next((typing.get_args(each)[0] for each in annotations if typing.get_origin(each) is typing.Unpack), None)


def _expand_signature(function: Callable[..., Any], options_class: type | None, form: Format) -> inspect.Signature:
    signature = inspect.signature(function, annotation_format=form)
    if not options_class:
        return signature
    *parameters, _ = signature.parameters.values()
    parameters += (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in get_annotations(options_class, format=form).items()
        if name not in signature.parameters
    )
    return signature.replace(parameters=parameters)


def _check_arguments(
    function_name: str, signature: inspect.Signature, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as error:
        unknown_names = [name for name in keywords if name not in signature.parameters]
        similar = difflib.get_close_matches(unknown_names[0], signature.parameters, 1, 0.5) if unknown_names else []
        remedy = f"Did you mean {similar[0]}?" if similar else f"See help(gnssrx.{function_name})."
        raise ArgumentTypeError(f"{function_name}(): {error}. {remedy}") from None
    for name, value in bound.arguments.items():
        parameter = signature.parameters[name]
        if parameter.annotation is parameter.empty or value is parameter.default:
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            named_values = list(value.items())
        else:
            named_values = [(name, item) for item in (value if parameter.kind is parameter.VAR_POSITIONAL else [value])]
        for item_name, item in named_values:
            check_argument_type(item_name, item, parameter.annotation)
