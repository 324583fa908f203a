"""docs/history-format.md is enough to read history's files. This reader follows it, and needs no server."""

import itertools
import struct
import zlib
from collections import Counter, defaultdict

import pytest

from tooling.shell import CHECKOUT

FIXTURE = CHECKOUT / "tests/fixtures/history-1"
HEADER = struct.Struct("<4sIQQQqqIII")


def leb128(stream):
    byte = next(stream)
    return byte if byte < 128 else byte - 128 + 128 * leb128(stream)


def numbers(widths, bits):
    for width in itertools.chain(widths, itertools.repeat(0)):
        top = 1 << width >> 1
        yield top + bits % top if width else 0
        bits >>= max(width - 1, 0)


class Payload:
    def __init__(self, payload):
        self.widths, self.columns = {}, defaultdict(lambda: itertools.repeat(0))
        stream = iter(payload)
        while stream.__length_hint__():
            tag, count, *lengths = (leb128(stream) for _ in range(4))
            widths, bits = (bytes(itertools.islice(stream, length)) for length in lengths)
            self.widths[tag] = widths if len(widths) == count else zlib.decompress(widths, wbits=-15)
            self.columns[divmod(tag, 64)] = numbers(self.widths[tag], int.from_bytes(bits, "little"))

    def near(self, table, column, guess):
        zigzag = next(self.columns[table, column])
        return (guess + (zigzag >> 1 ^ -(zigzag & 1))) % 2**64

    def rows(self, table, fields):
        row = [0] * fields
        count = next(self.columns[table, 0])
        return [row := [self.near(table, 1 + at, it) for at, it in enumerate(row)] for _ in range(count)]

    def cells(self):
        """The event's name, the interval, nanoseconds, calls and errors."""
        text = iter(self.widths[2])
        strings = [None] + [bytes(itertools.islice(text, length)).decode() for (length,) in self.rows(0, 1)]
        events, unit = self.rows(1, 2), next(self.columns[6, 17])
        for *_, event, count in self.rows(6, 5):
            interval, averages = -1, None
            for _ in range(count):
                interval = self.near(6, 16, interval + 1)
                calls = self.near(6, 19, (averages[1] + 8) // 16 if averages else 0)
                time = self.near(6, 18, averages[0] * (calls + 1) // (averages[1] + 16) if averages else 0)
                before = averages or (16 * time, 16 * calls)
                averages = [old - old // 4 + 4 * new for old, new in zip(before, (time, calls), strict=True)]
                yield strings[events[event - 1][1]], interval, time * unit, calls, next(self.columns[6, 20])


def blocks(kind):
    data = b"".join(path.read_bytes() for path in sorted(FIXTURE.glob(f"{kind}-*.wsh")))
    while data:
        magic, _, _, first, end, _, _, length, *checksums = HEADER.unpack_from(data)
        payload = data[HEADER.size :][:length]
        assert (magic, checksums) == (b"wsH1", [zlib.crc32(payload), zlib.crc32(data[:56])])
        yield range(first, end), Payload(payload)
        data = data[HEADER.size + length :]


@pytest.mark.parametrize(
    ("kind", "seconds"), [("days", 120), ("hours", 120), ("recent", 60), ("minutes", 120), ("seconds", 180)]
)
def test_each_second_has_half_a_second_of_lock_wait_and_a_quarter_of_cpu(kind, seconds):
    found = Counter()
    for numbers_of_seconds, payload in blocks(kind):
        lengths = [row[0] for row in payload.rows(5, 6)]
        assert sum(lengths) == len(numbers_of_seconds)
        for event, interval, nanoseconds, calls, errors in payload.cells():
            assert nanoseconds == calls * {"tuple": 500_000_000, "CPU*": 250_000_000}[event]
            assert calls <= lengths[interval]
            found.update({event: calls, "errors": errors})
    assert found == {"tuple": seconds, "CPU*": seconds, "errors": seconds // 10}
