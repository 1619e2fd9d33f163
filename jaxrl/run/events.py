"""TensorBoard's event files, for scalars.

Libraries that write them import torch or TensorFlow wherever one is installed, which takes seconds.
"""

import math
import struct
import time
from collections.abc import Mapping

import google_crc32c

_STARTED = b"\x08\x01"  # a `SessionLog` whose status is START


def file_name() -> str:
    return "events.out.tfevents.{}.{:09}".format(*divmod(time.time_ns(), 10**9))


def opening(step: int) -> bytes:
    """A file's first bytes. They make TensorBoard drop what earlier files hold from `step` on."""
    return _event(0, _field(3, b"brain.Event:2")) + _event(step, _field(7, _STARTED))


def scalars(step: int, values: Mapping[str, float]) -> bytes:
    def value(name: str, number: float) -> bytes:
        single = number if abs(number) < 3e38 else math.copysign(math.inf, number)
        return _field(1, _field(1, name.encode()) + b"\x15" + struct.pack("<f", single))

    return _event(step, _field(5, b"".join(value(*pair) for pair in values.items())))


def checksum(data: bytes) -> bytes:
    """A TFRecord is a length and then that many bytes, each followed by this."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _event(step: int, content: bytes) -> bytes:
    """One TFRecord, of the protocol buffer `Event`."""
    event = b"\x09" + struct.pack("<d", time.time()) + b"\x10" + _varint(step) + content
    return b"".join(data + checksum(data) for data in (struct.pack("<Q", len(event)), event))


def _field(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
