"""Mounts that only this process and its children see, and that cannot outlive them."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

from harness import need, run

CLONE_NEWNS = 0x20000
MNT_DETACH = 2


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


@contextlib.contextmanager
def unanswering(target: Path) -> Iterator[Path]:
    """Cover a folder, in the namespace that `mounted` made, with a file system that never answers.

    Whoever touches it sleeps until killed, as on an NFS mount whose server has gone.
    """
    need(os.access("/dev/fuse", os.W_OK), "this machine has no FUSE")
    libc = ctypes.CDLL(None)
    with Path("/dev/fuse").open("r+b", buffering=0) as device:
        options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0,allow_other"
        need(libc.mount(b"none", bytes(target), b"fuse", 0, options.encode()) == 0, "FUSE cannot be mounted")
        try:
            yield target
        finally:
            libc.umount2(bytes(target), MNT_DETACH)
