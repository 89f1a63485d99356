"""Name lists and repeated notes, shortened for messages."""

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"(?<![A-Za-z_])\d+(?:[.,:-]\d+)*")


def format_names(names: Iterable[str], max_count: int = 6) -> str:
    """Join the distinct `names` with commas, and replace those after the first `max_count` by their count."""
    distinct = list(dict.fromkeys(names))
    omitted_count = len(distinct) - max_count
    return ", ".join(distinct[:max_count]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def summarise_notes(notes: Iterable[tuple[str, str]]) -> list[str]:
    """Merge (subject, message) pairs whose messages differ only in their numbers into one note each."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for subject, message in dict.fromkeys(notes):
        groups.setdefault(_NUMBER.sub("#", message), []).append((subject, message))
    summaries = []
    for group in groups.values():
        subjects, messages = zip(*group, strict=True)
        suffix = f" (First of {len(group)} similar notes.)" if len(set(messages)) > 1 else ""
        summaries.append(f"{format_names(subjects, 4)}: {messages[0]}{suffix}")
    return summaries
