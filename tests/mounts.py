"""Mounts that only this process and its children see, and that cannot outlive them."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

from harness import need, run

CLONE_NEWNS = 0x20000


@contextlib.contextmanager
def mounted(target: Path, *how: object) -> Iterator[Path]:
    """Move this thread to a mount namespace of its own, for good, and run `mount HOW TARGET` there."""
    need(os.geteuid() == 0, "mounting takes root")
    need(ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0, "this machine allows no mount namespaces")
    run("mount", "--make-rslave", "/")
    run("mount", "--no-mtab", *how, target)
    try:
        yield target
    finally:
        run("umount", "--no-mtab", "--lazy", target)


def tmpfs(target: Path, size: str) -> contextlib.AbstractContextManager[Path]:
    return mounted(target, "--types=tmpfs", f"--options=size={size},mode=1777", "tmpfs")
