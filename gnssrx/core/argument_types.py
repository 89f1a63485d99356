"""Run-time comparison of arguments with their type annotations.

It is more lenient than a static checker, as notebooks need: NumPy scalars are numbers, and any iterable is a sequence.
"""

import collections.abc as abc
import itertools
import numbers
import os
import reprlib
import typing
from types import NoneType
from typing import Any

import numpy as np

from gnssrx.core.errors import ArgumentTypeError

_MAX_CHECKED_ITEM_COUNT = 1000
_ITERABLE_TYPES = (abc.Iterable, abc.Collection, abc.Sequence, list, tuple)
_SCALAR_TYPES: dict[type, tuple[type, ...]] = {
    bool: (np.bool_, numbers.Integral),
    int: (numbers.Integral,),
    float: (numbers.Real,),
    bytes: (abc.Buffer,),
}
_DESCRIPTIONS: dict[Any, str] = {
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "a string",
    bytes: "bytes",
    NoneType: "None",
    np.ndarray: "an array",
    os.PathLike: "a path",
    typing.BinaryIO: "an open binary file",
    abc.Callable: "a function",
    abc.Mapping: "a mapping",
}


def check_argument_type(name: str, value: object, annotation: Any) -> None:
    """Raise `ArgumentTypeError` unless `value`, the argument for the parameter `name`, fits `annotation`."""
    if not _matches_annotation(value, annotation):
        shown = reprlib.repr(value).partition("\n")[0]
        expected = _describe_annotation(annotation)
        raise ArgumentTypeError(f"Invalid {name}={shown} ({type(value).__name__}): expected {expected}.")


def _list_alternatives(annotation: Any) -> list[Any]:
    """Expand unions and type aliases."""
    origin = typing.get_origin(annotation) or annotation
    if isinstance(origin, typing.TypeAliasType):
        try:
            return _list_alternatives(origin.__value__)
        except NameError:  # It refers to a name that is imported only for type checking.
            return [Any]
    if origin is typing.Union:
        return [option for member in typing.get_args(annotation) for option in _list_alternatives(member)]
    return [NoneType if annotation is None else annotation]


def _get_item_annotation(option: Any) -> Any:
    arguments = typing.get_args(option)
    is_homogeneous = len(arguments) == 1 or arguments[1:] == (...,)
    return arguments[0] if is_homogeneous else Any


def _matches_annotation(value: object, annotation: Any) -> bool:
    return any(_matches_option(value, option) for option in _list_alternatives(annotation))


def _matches_option(value: Any, option: Any) -> bool:
    origin = typing.get_origin(option) or option
    if isinstance(option, typing.ForwardRef):
        # "pd.DataFrame" is matched by its class name, so that pandas need not be imported.
        module, _, class_name = option.__forward_arg__.partition(".")
        return module not in ("pd", "xr") or any(cls.__name__ == class_name for cls in type(value).__mro__)
    if origin is typing.Literal:
        return isinstance(value, type(typing.get_args(option)[0]))
    if origin is typing.BinaryIO:
        return hasattr(value, "read")
    if origin in _ITERABLE_TYPES:
        return _matches_iterable(value, _get_item_annotation(option))
    if origin in _SCALAR_TYPES:
        scalar = value[()] if isinstance(value, np.ndarray) and origin is not bytes else value
        return isinstance(scalar, _SCALAR_TYPES[origin])
    if origin is Any or not isinstance(origin, type) or typing.is_protocol(origin):
        return True
    return isinstance(value, abc.Mapping if typing.is_typeddict(origin) or origin is dict else origin)


def _matches_iterable(value: Any, item_annotation: Any) -> bool:
    if isinstance(value, str) or not isinstance(value, abc.Iterable):
        return False
    if isinstance(value, abc.Buffer) or not isinstance(value, abc.Collection):  # Iterating would consume it.
        return True
    return all(_matches_annotation(item, item_annotation) for item in itertools.islice(value, _MAX_CHECKED_ITEM_COUNT))


def _describe_annotation(annotation: Any) -> str:
    options = [option for option in _list_alternatives(annotation) if option is not NoneType] or [NoneType]
    *others, last = dict.fromkeys(map(_describe_option, options))
    return f"{', '.join(others)} or {last}" if others else last


def _describe_option(option: Any) -> str:
    origin = typing.get_origin(option) or option
    if isinstance(option, typing.ForwardRef):
        return option.__forward_arg__.rpartition(".")[2]
    if origin is typing.Literal:
        return " or ".join(map(repr, typing.get_args(option)))
    if origin in _ITERABLE_TYPES:
        item_annotation = _get_item_annotation(option)
        return "a sequence" if item_annotation is Any else f"a sequence (each {_describe_annotation(item_annotation)})"
    return _DESCRIPTIONS.get(origin) or str(getattr(origin, "__name__", origin))
