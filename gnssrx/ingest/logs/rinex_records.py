"""Locating each satellite's record within the epochs of a RINEX observation file."""

from typing import NamedTuple

import numpy as np

from gnssrx.ingest.logs.fixed_columns import POINT_INDEX, SPACE, ZERO, Lines
from gnssrx.ingest.logs.frames import expand_groups
from gnssrx.ingest.logs.record import GPS, Integers
from gnssrx.ingest.logs.rinex_layout import ObservationLayout
from gnssrx.ingest.logs.signal_codes import LOG_SYSTEMS

_CELL_WIDTH, _V2_CELLS_PER_LINE, _V2_SATELLITES_PER_LINE = 16, 5, 12


class EpochSpan(NamedTuple):
    epoch_id: int
    first_line: int
    end_line: int
    satellite_count: int


class Records(NamedTuple):
    """The epoch ID, satellite code and first line of each record."""

    epoch: Integers
    satellite: Integers
    line: Integers


def find_epoch_lines(lines: Lines, version: float) -> Integers:
    candidates = np.flatnonzero(lines.lengths > 0)
    if version >= 3:
        return np.asarray(candidates[lines.get_characters(candidates, 0) == ord(">")])
    # Column 26 of an observation line holds a decimal point, or else column 28 is blank too.
    is_epoch = (lines.get_characters(candidates, 26) == SPACE) & (lines.get_characters(candidates, 28) - ZERO < 10)
    return np.asarray(candidates[is_epoch])


def locate_cell(version: float, type_index: int) -> tuple[int, int]:
    """Return the line within a record, and the column, of an observation type."""
    if version >= 3:
        return 0, 3 + _CELL_WIDTH * type_index
    line, cell = divmod(type_index, _V2_CELLS_PER_LINE)
    return line, _CELL_WIDTH * cell


def find_records(lines: Lines, layout: ObservationLayout, spans: list[EpochSpan], skipped: list[Integers]) -> Records:
    """Return the intact records of `spans`, and append the other lines' indices to `skipped`."""
    epoch, start, end, count = np.array(spans, np.int64).reshape(-1, 4).T
    type_count = max(map(len, layout.types.values()))
    if layout.version >= 3:
        group, index = expand_groups(end - start - 1)
        line = start[group] + 1 + index
        group, line = (column[lines.lengths[line] > 0] for column in (group, line))
        found_count = np.bincount(group, minlength=len(epoch))
        index, name_line, name_column = expand_groups(found_count)[1], line, np.zeros(len(line), np.int64)
        skipped.append(start[found_count < count])
    else:
        record_height = max(-(-type_count // _V2_CELLS_PER_LINE), 1)
        list_height = np.maximum(-(-count // _V2_SATELLITES_PER_LINE), 1)
        body_height = np.maximum(end - start - list_height, 0)
        found_count = -(-body_height // record_height)
        # Lines carry no satellite name here, so one missing line would shift its successors to other satellites.
        usable_count = np.where(
            body_height >= count * record_height, count, np.where(end == len(lines), found_count, 0)
        )
        group, index = expand_groups(usable_count)
        line = start[group] + list_height[group] + index * record_height
        name_line = start[group] + index // _V2_SATELLITES_PER_LINE
        name_column = 32 + 3 * (index % _V2_SATELLITES_PER_LINE)
        used_height = np.where(usable_count > 0, list_height + usable_count * record_height, count == 0)
        surplus_group, surplus_index = expand_groups(np.maximum(end - start - used_height, 0))
        skipped += [(start + used_height)[surplus_group] + surplus_index, start[usable_count < count]]
    letter, tens, units = (lines.get_characters(name_line, name_column + offset) for offset in range(3))
    letter = np.where(letter == SPACE, ord(layout.system) if layout.system in LOG_SYSTEMS else GPS, letter)
    tens, units = np.where(tens == SPACE, ZERO, tens) - ZERO, units - ZERO
    is_named = (
        np.isin(letter, [ord(system) for system in LOG_SYSTEMS if system in layout.types]) & (tens < 10) & (units < 10)
    )
    is_kept = is_named & (index < count[group]) & ((tens > 0) | (units > 0))
    # In an epoch of the wrong length, the lines after a damaged one may belong to another epoch.
    if len(suspect := np.flatnonzero((found_count != count)[group])):
        is_damaged = ~is_named[suspect]
        for type_index in range(type_count):
            line_offset, column = locate_cell(layout.version, type_index)
            points = lines.get_characters(np.minimum(line[suspect] + line_offset, len(lines) - 1), column + POINT_INDEX)
            is_damaged |= (points != SPACE) & (points != ord("."))
        first_damaged_line = np.full(len(epoch), len(lines))
        np.minimum.at(first_damaged_line, group[suspect[is_damaged]], line[suspect[is_damaged]])
        is_kept &= line < first_damaged_line[group]
    skipped.append(line[~is_kept])
    return Records(epoch[group][is_kept], (letter.astype(np.int64) << 8 | tens * 10 + units)[is_kept], line[is_kept])
