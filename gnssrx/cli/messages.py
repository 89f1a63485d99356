"""Rewriting of the library's parameter names, in errors and notes, to the options of the running command."""

import logging
import re

import click

_PARAMETER_PATTERN = re.compile(r"`(?P<quoted>\w+)`|(?<![^\s(])(?P<assigned>\w+)=(?:(?P<boolean>True|False)\b)?")


def rewrite_parameter_names(message: str, command: click.Command) -> str:
    """Turn `rate_hz` into --rate, rate_hz=5 into --rate=5, and force=True into --force. Other names are kept."""
    options = {option.name: option for option in command.params if isinstance(option, click.Option)}

    def rewrite_match(match: re.Match[str]) -> str:
        if not (option := options.get(match["quoted"] or match["assigned"])):
            return match[0]
        flag = max(option.opts, key=len)
        if match["quoted"]:
            return flag
        if option.is_flag and match["boolean"]:
            return flag if match["boolean"] == "True" else next(iter(option.secondary_opts), f"no {flag}")
        return f"{flag}={match['boolean'] or ''}"

    return _PARAMETER_PATTERN.sub(rewrite_match, message)


class NoteFormatter(logging.Formatter):
    """Formats a log record as its message alone, with the option names of `command`."""

    def __init__(self, command: click.Command) -> None:
        super().__init__()
        self._command = command

    def format(self, record: logging.LogRecord) -> str:
        return rewrite_parameter_names(super().format(record), self._command)
