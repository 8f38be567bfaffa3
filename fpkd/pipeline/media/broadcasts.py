"""MPEG transport streams, which may be joined byte by byte, and so change their clock and their streams on the way."""

import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

MAX_STEP_SECONDS = 10  # a clock that jumps further ahead was set anew, as FFmpeg's own tools take it
MAX_STEP_BACK_SECONDS = 0.1
PACKET_BYTES = 188
READ_BYTES = 2**20
PACKETS = re.compile(rb".{0,191}?(?:(?:G.{187}){5}|(?:G.{191}){5})", re.S)
# A packet that starts the table of programmes (0) or that of one programme's streams (2).
TABLE = re.compile(rb"G[\x40-\x5f].(?:[\x10-\x1f]|[\x30-\x3f].\0\xff*)\0(?=[\0\2]\xb0)", re.S)
MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))  # zlib's CRC takes bits in the other order


def on_one_clock(packets: Iterable[Any]) -> Iterator[Any]:
    """Moves time stamps that start anew to the end of what came before, alike in sound and picture."""
    latest, end = 0.0, 0.0
    before: dict[int, tuple[float, float]] = {}  # each stream's shift and last time
    for packet in packets:
        if packet.dts is not None:
            tick = float(packet.time_base)
            time = packet.dts * tick
            shift, last = before.get(packet.stream_index, (0.0, None))
            if last is not None and not last - MAX_STEP_BACK_SECONDS <= time + shift <= end + MAX_STEP_SECONDS:
                if shift == latest or abs(time + latest - end) > MAX_STEP_SECONDS:
                    latest = end - time
                shift = latest
            before[packet.stream_index] = shift, time + shift
            end = max(end, time + shift + (packet.duration or 0) * tick)
            if shift:
                packet.dts += round(shift / tick)
                packet.pts = None if packet.pts is None else packet.pts + round(shift / tick)
        yield packet


def is_broadcast(file: BinaryIO) -> bool:
    """Whether it starts with packets, each of which starts with a G. Camcorders put 4 more bytes before each."""
    file.seek(0)
    return bool(PACKETS.match(file.read(8 * PACKET_BYTES)))


def broadcast_starts(file: BinaryIO) -> list[int]:
    """The first byte, and each from which a stream is gone or has another codec. FFmpeg follows neither change."""
    starts, programmes_at = [0], 0
    known: dict[bytes, set[bytes]] = {}
    for place, table in _tables(file):
        programmes_at = place if table[0] == 0 else programmes_at
        name, entries = table[3:5] if table[0] else b"", set(_entries(table))
        if not known.get(name, entries) <= entries and programmes_at > starts[-1]:
            starts.append(programmes_at)
            known = {b"": known[b""]} if name else {}
        known[name] = entries
    return starts


def _tables(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Those that are undamaged, without their checksums."""
    start = file.seek(0)
    while content := file.read(READ_BYTES + PACKET_BYTES):
        for found in TABLE.finditer(content):
            table = content[found.end() : found.end() + 3 + int.from_bytes(content[found.end() + 2 : found.end() + 3])]
            if found.start() < READ_BYTES and len(table) >= 16 and zlib.crc32(table.translate(MIRRORED)) == 2**32 - 1:
                yield start + found.start(), table[:-4]
        start = file.seek(start + READ_BYTES)


def _entries(table: bytes) -> Iterator[bytes]:
    """Each programme's number and place, or each stream's codec and number."""
    if table[0] == 0:
        yield from (table[place : place + 4] for place in range(8, len(table), 4))
        return
    place = 12 + int.from_bytes(table[10:12]) % 4096
    while place < len(table):
        yield table[place : place + 3]
        place += 5 + int.from_bytes(table[place + 3 : place + 5]) % 4096
