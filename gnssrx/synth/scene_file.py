"""Scenes described in TOML: the user's files and the presets."""

import contextlib
import os
import tomllib
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from importlib import resources
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from gnssrx.core.argument_types import check_argument_type
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.samples import sample_format
from gnssrx.ingest.typed_toml import convert_table, read_toml, suggest_nearest_name
from gnssrx.synth.attacks import ATTACK_KINDS, Attack, Replication, attack, attacked
from gnssrx.synth.curves import Curve
from gnssrx.synth.impairments import IMPAIRMENT_KINDS, Impairment, apply_impairments, make_impairment
from gnssrx.synth.options import SceneOptions
from gnssrx.synth.scene import MAX_DURATION_S, Place, Satellite, Scene, compute_alias_free_bandwidth_hz, random_sky
from gnssrx.synth.sky import DEFAULT_PLACE, list_navigation_paths, sky_scene
from gnssrx.synth.validation import require, require_choice, require_range

FORMAT_VERSION = 1
MAX_TABLE_COUNTS = {"satellite": 256, "attack": 32, "impairment": 32}

_ADAPTED_BANDWIDTH_FRACTION = 0.9
_DERIVED_FIELDS = ("satellites", "jammers", "labels", "place", "start_time", "bits")
_SYSTEMS_TYPE = str | Sequence[str]
_FILE_KEY_TYPES = {
    "format_version": int, "description": str, "severity": float, "random_satellites": int, "systems": _SYSTEMS_TYPE,
    "onset_s": float, "attack_systems": _SYSTEMS_TYPE, "sky": dict, "satellite": list, "attack": list,
    "impairment": list,
}  # fmt: skip
_SKY_KEY_TYPES = {"time": datetime, "nav": Sequence[str], "mask_deg": float}
_MOTION_FIELDS = ("east_m_s", "north_m_s", "speed_m_s", "heading_deg")
_DEFAULTS: dict[str, Any] = {"duration_s": 60.0, "format": "ci8"}


@dataclass(frozen=True)
class SceneDefinition:
    """A validated scene file. `front_end` is the scene without signals, which is known before any orbit is computed."""

    source: PathLike
    table: dict[str, Any]
    front_end: Scene

    @property
    def nav_paths(self) -> list[str]:
        return list(self.table["sky"].get("nav", ()))

    def build_scene(self) -> Scene:
        """Compute the signals, and apply the attacks and then the impairments."""
        with _prefix_errors(self.source):
            attacks, impairments = _build_events(self.table)
            scene = attacked(self._build_clean_scene(), *attacks, severity=self.table.get("severity", 1.0))
            return apply_impairments(scene, *impairments)

    def _build_clean_scene(self) -> Scene:
        table, sky, systems = self.table, self.table["sky"], self.table.get("systems", "G")
        if "satellite" in table or "random_satellites" in table:
            require(not sky, "a position, a time or [sky] cannot go with [[satellite]] or random_satellites.")
            require(
                "random_satellites" in table or "systems" not in table,
                '`systems` has no effect on [[satellite]] tables. Name each satellite, as in prn = "E11".',
            )
            drawn = random_sky(table.get("random_satellites", 0), seed=self.front_end.seed, systems=systems)
            return replace(self.front_end, satellites=[*drawn, *map(_build_satellite, table.get("satellite", ()))])
        require(("latitude_deg" in sky) == ("longitude_deg" in sky), "[sky] needs both latitude_deg and longitude_deg.")
        position = {key: value for key, value in sky.items() if key not in _SKY_KEY_TYPES}
        place = Place(**position) if "latitude_deg" in sky else replace(DEFAULT_PLACE, **position)
        orbit_settings = {key: sky[key] for key in _SKY_KEY_TYPES if key in sky}
        settings = {key: getattr(self.front_end, key) for key in _get_key_types(Scene)}
        return sky_scene(place, systems=systems, **orbit_settings, **settings)


def load_presets() -> dict[str, dict[str, Any]]:
    """Return the built-in scenes by name, each as the table of a scene file."""
    return tomllib.loads(resources.files(__package__).joinpath("presets.toml").read_text("utf-8"))


def load_scene(source: PathLike = "clean", **settings: Unpack[SceneOptions]) -> Scene:
    """Build the scene of a preset or a TOML file.

    Args:
        source: The name of a preset, or the path of a scene file.
        **settings: Overrides of the source's values, which `SceneOptions` lists.
    """
    return read_scene_definition(source, **settings).build_scene()


def read_scene_definition(source: PathLike, **settings: Unpack[SceneOptions]) -> SceneDefinition:
    """Read and validate `source`, overridden by the `settings` of `load_scene`."""
    check_argument_type("source", source, str | os.PathLike)
    overrides: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
    sky_overrides = _extract_sky_overrides(overrides)
    with _prefix_errors(source):
        table = _DEFAULTS | convert_table(
            _read_table(source) | overrides, _get_key_types(Scene) | _FILE_KEY_TYPES, "at the top"
        )
        version = table.get("format_version", FORMAT_VERSION)
        require(
            version == FORMAT_VERSION, f"format_version is {version}, but this gnssrx reads {FORMAT_VERSION}. Upgrade."
        )
        for key, max_count in MAX_TABLE_COUNTS.items():
            require(len(table.get(key, ())) <= max_count, f"it has more than {max_count} [[{key}]] tables.")
        sky = table.get("sky", {}) | sky_overrides
        table["sky"] = convert_table(sky, _get_key_types(Place) | _SKY_KEY_TYPES, "in [sky]")
        table["format"] = sample_format(table["format"]).name
        if "bandwidth_hz" not in overrides and overrides.keys() & {"rate_hz", "format", "if_hz"}:
            _narrow_filter_to_band(table)
        front_end = Scene((), **{key: value for key, value in table.items() if key not in _FILE_KEY_TYPES})
    return SceneDefinition(source, table, front_end)


@contextlib.contextmanager
def _prefix_errors(source: PathLike) -> Iterator[None]:
    try:
        yield
    except GnssrxError as error:
        raise GnssrxError(f"{source}: {error}") from None


def _extract_sky_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    """Remove `place`, `time` and `nav` from `overrides`, and return them as keys of [sky]."""
    sky: dict[str, Any] = {key: overrides.pop(key) for key in ("time", "nav") if key in overrides}
    if nav_paths := list_navigation_paths(sky.pop("nav", None)):
        sky["nav"] = nav_paths
    if (place := overrides.pop("place", None)) is not None:
        check_argument_type("place", place, Place)
        values = {field.name: getattr(place, field.name) for field in fields(place)}
        is_moving = any(np.any(values[key]) for key in _MOTION_FIELDS)
        sky |= {key: value for key, value in values.items() if is_moving or key not in _MOTION_FIELDS}
    return sky


def _read_table(source: PathLike) -> dict[str, Any]:
    path, presets = Path(source), load_presets()
    if str(source).lower() in presets:
        return presets[str(source).lower()]
    advice = suggest_nearest_name(str(source), presets) or f" The presets are {', '.join(presets)}."
    require(path.is_file(), f"neither a file nor a preset.{advice}")
    table = read_toml(path)
    if isinstance(sky := table.get("sky"), dict) and "nav" in sky:
        sky["nav"] = [str(path.parent / nav_path) for nav_path in list_navigation_paths(sky["nav"])]
    return table


def _narrow_filter_to_band(table: dict[str, Any]) -> None:
    band_hz = table.get("rate_hz", Scene.rate_hz)
    if table["format"].startswith("r") and band_hz > 0:
        band_hz = compute_alias_free_bandwidth_hz(band_hz, table.get("if_hz", 0.0))
    if table.get("bandwidth_hz", 0) > band_hz > 0:
        table["bandwidth_hz"] = _ADAPTED_BANDWIDTH_FRACTION * band_hz


def _build_satellite(table: Any) -> Satellite:
    require(isinstance(table, dict) and "prn" in table, "each [[satellite]] needs a prn.")
    return Satellite(**convert_table(table, _get_key_types(Satellite), "in [[satellite]]"))


def _convert_event(table: Any, name: str, kinds: Mapping[str, tuple[type, Any]]) -> dict[str, Any]:
    require(isinstance(table, dict) and "kind" in table, f"each [[{name}]] needs a kind, one of {', '.join(kinds)}.")
    require_choice("kind", kind := str(table["kind"]).lower(), kinds)
    return convert_table(table, _get_key_types(kinds[kind][0]), f"in a {kind} [[{name}]]") | {"kind": kind}


def _build_events(table: dict[str, Any]) -> tuple[list[Attack], list[Impairment]]:
    attacks = [attack(**_convert_event(each, "attack", ATTACK_KINDS)) for each in table.get("attack", ())]
    impairments = [
        make_impairment(**_convert_event(each, "impairment", IMPAIRMENT_KINDS)) for each in table.get("impairment", ())
    ]
    if systems := table.get("attack_systems"):
        require(
            any(isinstance(each, Replication) for each in attacks),
            "`attack_systems` needs a spoofing, meaconing or multipath attack, and the scene has none.",
        )
        attacks = [replace(each, systems=systems) if isinstance(each, Replication) else each for each in attacks]
    if (onset_s := table.get("onset_s")) is None:
        return attacks, impairments
    require_range("onset_s", onset_s, 0, MAX_DURATION_S)
    if attacks:
        shift_s = onset_s - min(each.start_s for each in attacks)
        return [_shift_event(each, shift_s, ("start_s", "end_s")) for each in attacks], impairments
    # The onset of an impairment that is active from the first sample is its end.
    changes_s = [each.start_s or each.end_s for each in impairments]
    require(
        min(changes_s, default=MAX_DURATION_S) < MAX_DURATION_S,
        "`onset_s` needs an attack or an impairment that starts or ends, and the scene has none.",
    )
    shift_s = onset_s - min(changes_s)
    return attacks, [
        _shift_event(each, shift_s, ("start_s", "end_s") if each.start_s else ("end_s",)) for each in impairments
    ]


def _shift_event[Event: (Attack, Impairment)](event: Event, shift_s: float, keys: Sequence[str]) -> Event:
    shifted: dict[str, Any] = {
        key: max(getattr(event, key) + shift_s, 0) for key in keys if getattr(event, key) < MAX_DURATION_S
    }
    return replace(event, **shifted)


def _get_key_types(record_type: type) -> dict[str, Any]:
    """Return the type of each field that a file may set. A curve may be an array, so its record validates it."""
    hints = typing.get_type_hints(record_type).items()
    return {name: Any if hint in (Curve, Curve | None) else hint for name, hint in hints if name not in _DERIVED_FIELDS}
