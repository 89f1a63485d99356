"""The root exception."""


class GnssrxError(Exception):
    """An error that the user can correct. The message names the file or parameter, the cause and a remedy."""


class ArgumentTypeError(GnssrxError, TypeError):
    """An argument of the wrong type, a missing one, or an unknown keyword."""
