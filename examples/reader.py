#!/usr/bin/env python3
"""Print a view of a segment, or of all its history, through the C API, as one JSON object a line."""

import argparse
import ctypes
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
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
    "warnings": 10,
    "queries": 14,
}
WINDOW_VIEWS = {"load": 11, "queries_between": 12, "waits_between": 13, "objects": 15, "slow": 16}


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


class Library(ExitStack):
    """Turns failures into exceptions, and closes what it has opened."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.functions = ctypes.CDLL(path)
        self.functions.waitscope_last_error.restype = c_char_p

    def call(self, function: str, *arguments: object) -> bool:
        """Return whether there was more to give."""
        status: int = self.functions[f"waitscope_{function}"](*arguments)
        if status not in (OK, END):
            raise OSError(self.functions.waitscope_last_error().decode())
        return status == OK

    def open(self, kind: str, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(function, *arguments, byref(handle))
        self.callback(self.call, f"{kind}_close", handle)
        return handle


def open_history(library: Library, path: str) -> c_void_p:
    if not os.path.isdir(path):
        return library.open(
            "history", "history_open", library.open("reader", "reader_open", os.fsencode(path))
        )
    place = "data_directory" if os.path.exists(f"{path}/PG_VERSION") else "folder"
    return library.open("history", f"history_open_{place}", os.fsencode(path))


def open_rows(library: Library, wanted: argparse.Namespace) -> c_void_p:
    if wanted.view in VIEWS:
        reader = library.open("reader", "reader_open", os.fsencode(wanted.path))
        return library.open("rows", "rows_open", reader, VIEWS[wanted.view], c_uint64(wanted.session))
    question = library.open("question", "question_open", c_int64(0), c_int64(time.time_ns()))
    for dimension in wanted.by:
        library.call("question_group_by", question, os.fsencode(dimension))
    for dimension, value in wanted.filter:
        library.call("question_filter", question, os.fsencode(dimension), os.fsencode(value))
    history = open_history(library, wanted.path)
    return library.open("rows", "history_ask", history, WINDOW_VIEWS[wanted.view], question)


def read(library: Library, rows: c_void_p) -> Iterator[dict[str, object]]:
    name, value = c_char_p(), Value(size=ctypes.sizeof(Value))
    names: list[str] = []
    while library.call("rows_column_name", rows, c_size_t(len(names)), byref(name)):
        names.append((name.value or b"").decode())
    while library.call("rows_next", rows):
        row = {}
        for column, column_name in enumerate(names):
            library.call("rows_value", rows, c_size_t(column), byref(value))
            row[column_name] = value.to_python()
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "path", help="a segment's file; for history, also a data directory or a history folder"
    )
    parser.add_argument("view", choices=VIEWS | WINDOW_VIEWS)
    parser.add_argument("--by", action="append", default=[], help="a dimension of the load")
    parser.add_argument("--filter", action="append", default=[], nargs=2, metavar=("DIMENSION", "VALUE"))
    parser.add_argument(
        "--session", type=int, default=0, help="a session_id, which trace and executions need"
    )
    parser.add_argument(
        "--library", default="libwaitscope.so.1", help="its path, if the loader cannot find it"
    )
    arguments = parser.parse_args()
    if arguments.view in VIEWS and (arguments.by or arguments.filter):
        parser.error("only the views of history take --by and --filter")
    try:
        with Library(arguments.library) as library:
            for row in read(library, open_rows(library, arguments)):
                print(json.dumps(row))
    except OSError as error:
        sys.exit(f"reader.py: {error}")


if __name__ == "__main__":
    main()
