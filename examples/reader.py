#!/usr/bin/env python3
"""Print a view of a segment through the C API, as one JSON object a line."""

import argparse
import ctypes
import json
import os
import sys
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_double, c_int64, c_size_t, c_uint32, c_uint64, c_void_p

# From waitscope.h.
OK, END = 0, 1
NULL, BOOL, INTEGER, REAL, TEXT, TIME, COUNTS = range(7)
VIEWS = {
    "info": 1,
    "sessions": 2,
    "session_waits": 3,
    "waits": 4,
    "trace": 5,
    "executions": 6,
    "query_waits": 7,
    "history": 8,
    "blockers": 9,
}


class Value(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("value_type", c_uint32),
        ("integer", c_int64),
        ("real", c_double),
        ("text", c_char_p),
        ("counts", POINTER(c_uint64)),
        ("length", c_size_t),
    )

    def to_python(self) -> object:
        """A time stays in nanoseconds since 1970."""
        return {
            BOOL: bool(self.integer),
            INTEGER: self.integer,
            TIME: self.integer,
            REAL: self.real,
            TEXT: (self.text or b"").decode(),
            COUNTS: self.counts[: self.length] if self.counts else [],
        }.get(self.value_type)


def read(library: ctypes.CDLL, path: str, view: str, session_id: int = 0) -> Iterator[dict[str, object]]:
    library.waitscope_last_error.restype = c_char_p

    def gave_more(status: int) -> bool:
        if status not in (OK, END):
            raise OSError(library.waitscope_last_error().decode())
        return status == OK

    reader, rows, name, value = c_void_p(), c_void_p(), c_char_p(), Value(size=ctypes.sizeof(Value))
    try:
        gave_more(library.waitscope_reader_open(os.fsencode(path), byref(reader)))
        gave_more(library.waitscope_rows_open(reader, VIEWS[view], c_uint64(session_id), byref(rows)))
        names: list[str] = []
        while gave_more(library.waitscope_rows_column_name(rows, c_size_t(len(names)), byref(name))):
            names.append((name.value or b"").decode())
        while gave_more(library.waitscope_rows_next(rows)):
            row = {}
            for column, column_name in enumerate(names):
                gave_more(library.waitscope_rows_value(rows, c_size_t(column), byref(value)))
                row[column_name] = value.to_python()
            yield row
    finally:
        library.waitscope_rows_close(rows)
        library.waitscope_reader_close(reader)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("segment", help="the segment's file")
    parser.add_argument("view", choices=VIEWS)
    parser.add_argument(
        "--session", type=int, default=0, help="a session_id, which trace and executions need"
    )
    parser.add_argument(
        "--library", default="libwaitscope.so.1", help="its path, if the loader cannot find it"
    )
    arguments = parser.parse_args()
    try:
        for row in read(ctypes.CDLL(arguments.library), arguments.segment, arguments.view, arguments.session):
            print(json.dumps(row))
    except OSError as error:
        sys.exit(f"reader.py: {error}")


if __name__ == "__main__":
    main()
