"""Waiting for conditions, running programs, and the user that servers run as."""

import os
import pwd
import re
import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import pytest

T = TypeVar("T")

PATIENCE = 30.0
"""Seconds to wait for what should happen at once. A busy machine must not fail a test."""

SERVER_USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
"""PostgreSQL refuses to run as root."""


def wait_until(predicate: Callable[[], T | None], what: str = "", timeout: float = PATIENCE) -> T:
    """Poll until the predicate returns a true value, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s in vain for {what or 'a condition'}; last: {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def need(condition: object, reason: str) -> None:
    """Skip the test on a machine that lacks something. Under CI, fail it instead."""
    __tracebackhide__ = True
    if condition:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"cannot run: {reason}")
    pytest.skip(reason)


def state_of(pid: int) -> str:
    """The kernel's letter for a process's state. One that is gone has "X"."""
    try:
        status = Path(f"/proc/{pid}/stat").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return "X"
    return status.rpartition(b")")[2].split()[0].decode()


def is_running(pid: int) -> bool:
    """A zombie does not count: in a container, nothing may ever reap it."""
    return state_of(pid) not in "ZX"


def memory_kb(pid: int, kind: str = "RssAnon") -> int:
    """A line of /proc/PID/status: by default, the private memory. A zombie has none."""
    found = re.search(rf"^{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def as_server_user() -> dict[str, Any]:
    """Return the arguments that make `subprocess` or `run` start a program as the servers' user."""
    if os.geteuid() != 0:
        return {}
    return {"user": SERVER_USER.pw_uid, "group": SERVER_USER.pw_gid, "extra_groups": [], "cwd": "/"}


def give_to_server_user(path: Path) -> None:
    if os.geteuid() == 0:
        os.chown(path, SERVER_USER.pw_uid, SERVER_USER.pw_gid)


def run(*command: object, check: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
    """Run a program and capture its text. With `check`, a failure fails the test and quotes the program."""
    __tracebackhide__ = True
    words = [str(word) for word in command]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    if check and done.returncode != 0:
        raise AssertionError(f"`{shlex.join(words)}` gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done
