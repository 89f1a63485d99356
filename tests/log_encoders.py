"""Small logs of each format, written from the formats' descriptions and not by the product."""

import binascii
import functools
import operator
import struct

import numpy as np

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.ingest.compression import ByteStream
from gnssrx.ingest.logs.record import concatenate_logs
from gnssrx.ingest.logs.registry import stream_log
from gnssrx.pipeline.observables import read_observables
from gnssrx.signals.bands import L1_HZ


def format_header_line(content, label):
    return f"{content:60}{label}\n"


def format_cells(*values):
    return "".join(" " * 16 if value is None else f"{value:14.3f}  " for value in values).rstrip() + "\n"


def encode_rinex3(epoch_count=3, extra="", scale="GPS"):
    """G05 has 40 + k dB-Hz on L1 at epoch k, and 30 on L2; E11 has 45.25."""
    text = format_header_line("     3.04           OBSERVATION DATA    M", "RINEX VERSION / TYPE")
    text += format_header_line("G    4 C1C D1C S1C S2W", "SYS / # / OBS TYPES")
    text += format_header_line("E    2 C5Q S5Q", "SYS / # / OBS TYPES")
    text += format_header_line(f"  2024     6     1    12     0    0.0000000     {scale}", "TIME OF FIRST OBS")
    text += extra + format_header_line("", "END OF HEADER")
    for k in range(epoch_count):
        text += f"> 2024 06 01 12 00{k + 0.001:11.7f}  0  2\n"
        text += "G05" + format_cells(21_000_000.123 + k, -1234.5, 40 + k, 30) + "E11" + format_cells(None, 45.25)
    return text


def encode_rinex2(epoch_count=3):
    """Thirteen satellites and six types, so that both continue on a second line. PRN n has 30 + n dB-Hz on L1."""
    text = format_header_line("     2              OBSERVATION DATA    M (MIXED)", "RINEX VERSION / TYPE")
    text += format_header_line("     6    L1    L2    C1    P2    S2    S1", "# / TYPES OF OBSERV")
    text += format_header_line("", "END OF HEADER")
    for k in range(epoch_count):
        text += f" 99 12 31 23 59{k:11.7f}  0 13" + "".join(f"{'G '[n % 2]}{n:2}" for n in range(1, 13))
        text += "\n" + " " * 32 + "R13\n"
        text += "".join(format_cells(-1e8, None, 2e7 + n, None, 20) + format_cells(30 + n) for n in range(1, 14))
    return text


def encode_ubx_frame(message_type, payload):
    body, a, b = struct.pack(">H", message_type) + struct.pack("<H", len(payload)) + payload, 0, 0
    for byte in body:
        a = (a + byte) % 256
        b = (b + a) % 256
    return b"\xb5\x62" + body + bytes([a, b])


def encode_nav_sat(tow_s, *signals):
    blocks = b"".join(struct.pack("<BBB9x", *signal) for signal in signals)
    return encode_ubx_frame(0x0135, struct.pack("<IBB2x", round(tow_s * 1000), 1, len(signals)) + blocks)


def encode_time_gps(tow_s, week, valid=7):
    return encode_ubx_frame(0x0120, struct.pack("<IihbBI", round(tow_s * 1000), 0, week, 18, valid, 0))


def encode_rawx(tow_s, week, *signals):
    """A signal is (range, Doppler, gnssId, svId, sigId, C/N0)."""
    blocks = b"".join(struct.pack("<ddfBBB3xB3xBx", r, 0, d, g, sv, sig, cn0, 1) for r, d, g, sv, sig, cn0 in signals)
    return encode_ubx_frame(0x0215, struct.pack("<dHbB4x", tow_s, week, 18, len(signals)) + blocks)


def encode_mon_rf(*blocks, short=False):
    """A block is (agcCnt, jamInd)."""
    packed = [
        struct.pack("<B2xB10xH4x", n, jam, agc) if short else struct.pack("<BB12xHB7x", n, 2, agc, jam)
        for n, (agc, jam) in enumerate(blocks)
    ]
    return encode_ubx_frame(0x0A38, bytes([0, len(blocks), 0, 0]) + b"".join(packed))


def encode_ubx_log(epoch_count=3):
    """G05 has 40 + k dB-Hz at epoch k, and the L1 AGC count is 5000 - k."""
    return b"".join(
        b"$GNGGA,,,,,,0,00,99.99,,,,,,*56\r\n"
        + encode_rawx(100 + k - 0.004, 2317, (2.1e7, 50, 0, 5, 0, 40 + k), (2.3e7, 9, 3, 7, 0, 35))
        + encode_nav_sat(100 + k, (0, 5, 41), (0, 9, 0))
        + encode_time_gps(100 + k, 2317)
        + encode_mon_rf((5000 - k, 7), (6000, 3))
        for k in range(epoch_count)
    )


def encode_android_log(ranges):
    """The ranges as a phone logs them, with an AGC row each epoch."""
    clock = "TimeNanos,FullBiasNanos,BiasNanos,HardwareClockDiscontinuityCount"
    signal = "Svid,State,ReceivedSvTimeNanos,ReceivedSvTimeUncertaintyNanos,TimeOffsetNanos,Cn0DbHz"
    lines = [
        "# Version: v3.0.6.4",
        f"# Raw,{clock}, {signal},PseudorangeRateMetersPerSecond,CarrierFrequencyHz,ConstellationType,AgcDb",
        f"# Agc,{clock},AgcDb,CarrierFrequencyHz,ConstellationType",
    ]
    for k, gps_ns in enumerate(ranges.gps_ns.tolist()):
        stamp = f"{(k + 7) * 10**9},{(k + 7) * 10**9 - gps_ns},0.0,3"
        for row in np.flatnonzero(ranges.epoch == k):
            flight_ns = ranges.pseudorange_m[row] / SPEED_OF_LIGHT_M_S * 1e9
            sent_ns = (gps_ns - round(flight_ns)) % (604_800 * 10**9)
            rate_m_s = -ranges.doppler_hz[row] * SPEED_OF_LIGHT_M_S / L1_HZ
            lines.append(
                f"Raw,{stamp},{int(ranges.satellite[row][1:])},16431,{sent_ns},9,{flight_ns - round(flight_ns):.6f},"
                f"{ranges.cn0_dbhz[row]},{rate_m_s:.4f},1.57542003E9,1,"
            )
        lines += [f"Agc,{stamp},{40.5 - k},1575420000,1", "Fix,GPS,48.0,11.0"]
    return "\n".join(lines) + "\n"


def get_values(table, observable, satellite=None, signal=None):
    rows = table[table.observable == observable]
    rows = rows if satellite is None else rows[rows.satellite == satellite]
    return (rows if signal is None else rows[rows.signal == signal]).value.tolist()


def read_content(directory, content, **options):
    """Call `read_observables` on a file whose name does not indicate the format."""
    (directory / "my log").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_observables(directory / "my log", **options)


def read_chunks(*chunks, options=None):
    return concatenate_logs(stream_log(ByteStream("stream", chunks), options))


def encode_nmea(*bodies):
    return "".join(f"${body}*{functools.reduce(operator.xor, body.encode()):02X}\r\n" for body in bodies).encode()


def encode_nmea_log(epoch_count=3):
    """G05 has 40 + k dB-Hz at epoch k."""
    return b"".join(
        encode_nmea(
            f"GPGGA,1200{k:02}.00,4700.00000,N,00830.00000,W,1,08,1.0,500.0,M,48.0,M,,",
            f"GPGSV,1,1,02,05,45,090,{40 + k},12,30,180,",
            f"GPRMC,1200{k:02}.00,A,4700.00000,N,00830.00000,W,10.0,,010624,,,A",
        )
        for k in range(epoch_count)
    )


def encode_rtcm_frame(*fields):
    """A field is (value, width in bits)."""
    bits = "".join(f"{value % (1 << width):0{width}b}" for value, width in fields)
    payload = int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8))
    frame, crc = b"\xd3" + len(payload).to_bytes(2) + payload, 0
    for byte in frame:
        crc ^= byte << 16
        for _ in range(8):
            crc = crc << 1 ^ (0x1864CFB if crc & 0x800000 else 0)
    return frame + crc.to_bytes(3)


def encode_msm(message_type, time_field, cells, *, has_more=False, channel_field=7):
    """`cells` maps (satellite, signal ID) to the fields of a cell. Every satellite is at 70.5 ms and -100 m/s."""
    satellites, signals = (sorted({key[index] for key in cells}) for index in (0, 1))
    fields = [(message_type, 12), (0, 12), (time_field, 30), (has_more, 1), (0, 18)]
    fields += [(sum(1 << 64 - number for number in satellites), 64), (sum(1 << 32 - number for number in signals), 32)]
    fields += [((satellite, signal) in cells, 1) for satellite in satellites for signal in signals]
    has_rates = message_type % 2
    for field in [(70, 8), (channel_field, 4), (512, 10), (-100, 14)] if has_rates else [(70, 8), (512, 10)]:
        fields += [field] * len(satellites)
    widths = [20, 24, 10, 1, 10] if message_type % 10 >= 6 else [15, 22, 4, 1, 6]
    for index, width in enumerate(widths + [15] * has_rates):
        fields += [(cells[key][index], width) for key in sorted(cells)]
    return encode_rtcm_frame(*fields)


def encode_rtcm_date(modified_julian_day, second):
    return encode_rtcm_frame((1013, 12), (0, 12), (modified_julian_day, 16), (second, 17), (0, 5), (18, 8))


def encode_rtcm_log(epoch_count=3):
    """G05 has 40 + k dB-Hz at epoch k, and R03 has 35. The first epoch is 2024-06-01 12:00:00 GPS time."""
    return encode_rtcm_date(60_462, 43_200) + b"".join(
        encode_msm(1074, 561_600_000 + 1000 * k, {(5, 2): (100, 200, 9, 0, 40 + k)}, has_more=True)
        + encode_msm(1087, 6 << 27 | 53_982_000 + 1000 * k, {(3, 2): (100, 200, 500, 0, 35 * 16, 7)}, channel_field=12)
        for k in range(epoch_count)
    )


def encode_sbf_block(block_number, tow_s, body, week=2317):
    body = struct.pack("<IH", round(tow_s * 1000), week) + body
    body += bytes(-len(body) % 4)
    checked = struct.pack("<HH", block_number, len(body) + 8) + body
    return b"$@" + struct.pack("<H", binascii.crc_hqx(checked, 0)) + checked


def encode_meas_epoch(tow_s, *satellites):
    """A satellite is its master's fields without N2, then a list of each slave's fields, in the order of the block."""
    body = struct.pack("<BBB3x", len(satellites), 20, 12)
    for *master, slaves in satellites:
        body += struct.pack("<xBBBIiHbBHBB", *master, len(slaves))
        body += b"".join(struct.pack("<BBBBbBHHH", *slave) for slave in slaves)
    return encode_sbf_block(4027, tow_s, body)


def encode_sbf_log(epoch_count=3):
    """G05 has 40 + k dB-Hz on L1 at epoch k, and 30 on L2. The L1 gain is 41 dB."""
    slaves = [(2, 50, 120, 0, 0, 0, 1500, 250, 0)]
    return b"".join(
        encode_meas_epoch(100 + k, (0, 5, 5, 1000, -12_345_000, 500, 0, 4 * (30 + k), 60 + k, 0, slaves))
        + encode_sbf_block(4014, 100 + k, bytes(14) + bytes([2, 4, 0, 0, 0, 41, 100, 0, 32, 9, 100, 0]))
        for k in range(epoch_count)
    )
