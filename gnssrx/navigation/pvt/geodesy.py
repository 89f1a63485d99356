"""ECEF vectors as WGS 84 geodetic coordinates, and as azimuth and elevation."""

import numpy as np
import pymap3d

from gnssrx.navigation.gps_time import Floats


def convert_ecef_to_geodetic(position_m: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the latitude and longitude of `position_m` in radians, and its ellipsoidal height in metres."""
    coordinates = pymap3d.ecef2geodetic(*np.moveaxis(position_m, -1, 0), deg=False)
    latitude, longitude, height = (np.reshape(coordinate, position_m.shape[:-1]) for coordinate in coordinates)
    return latitude, longitude, height


def compute_azimuth_elevation(
    line_of_sight: Floats, latitude_rad: Floats, longitude_rad: Floats
) -> tuple[Floats, Floats]:
    """Return azimuth and elevation in radians of the ECEF `line_of_sight`, at `latitude_rad` and `longitude_rad`."""
    east, north, up = pymap3d.ecef2enuv(*np.moveaxis(line_of_sight, -1, 0), latitude_rad, longitude_rad, deg=False)
    return np.arctan2(east, north), np.arctan2(up, np.hypot(east, north))
