#!/usr/bin/env python3
"""Turns a saved file into the lines that the `saved` target takes, keeping a few records of each block."""

import struct
import sys
import zlib

BLOCK = struct.Struct("<IQII")
RECORDS_PER_BLOCK = 4


def main() -> None:
    blocks = sys.stdin.buffer.read()[12:-4]
    while blocks:
        kind, _, stored, _ = BLOCK.unpack_from(blocks)
        records = zlib.decompress(blocks[BLOCK.size :][:stored], wbits=-15).splitlines()
        sys.stdout.buffer.writelines(b"%d%s\n" % (kind, record) for record in records[-RECORDS_PER_BLOCK:])
        blocks = blocks[BLOCK.size + stored :]


if __name__ == "__main__":
    main()
