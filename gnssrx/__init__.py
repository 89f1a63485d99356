"""A fast GNSS software receiver and toolkit for jamming and spoofing studies."""

import types

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi and imported on first use, which keeps start-up short.
_import_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    attribute = _import_attribute(name)
    if isinstance(attribute, types.FunctionType):
        from gnssrx.core.public_api import publish_function

        attribute = publish_function(attribute, __name__)
    globals()[name] = attribute
    return attribute
