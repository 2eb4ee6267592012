"""Encode batches by hand, as pylog or a broker would, for tests that need exact bytes."""

import struct
import zlib

from pylog._native.segments import crc32c


def varint(number):
    bits, encoded = number << 1 ^ number >> 63, bytearray()
    while bits >= 0x80:
        encoded.append(bits & 0x7F | 0x80)
        bits >>= 7
    return bytes([*encoded, bits])


def batch(offset, values, *, epoch=0, gzip=False, attributes=0, producer=-1, key=None, time=1000):
    records = b""
    for delta, value in enumerate(values):
        body = b"\0\0" + varint(delta) + (varint(-1) if key is None else varint(len(key)) + key)
        body += varint(len(value)) + value + b"\0"
        records += varint(len(body)) + body
    if gzip:
        # Stored, so that what a value holds shows in the file, as it can with any codec.
        records = zlib.compress(records, level=0, wbits=31)
    fields = attributes | gzip, len(values) - 1, time, time, producer, -1, -1, len(values)
    checked = struct.pack(">hiqqqhii", *fields) + records
    return struct.pack(">qiibI", offset, len(checked) + 9, epoch, 2, crc32c(checked)) + checked


def old_message(offset, value, *, magic):
    checked = bytes([magic, 0]) + (1000).to_bytes(8) * magic
    checked += struct.pack(">ii", -1, len(value)) + value
    return struct.pack(">qiI", offset, len(checked) + 4, zlib.crc32(checked)) + checked
