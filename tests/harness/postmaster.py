"""The processes and the log of one data directory: starting, stopping, killing, and noticing crashes."""

import contextlib
import os
import re
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from harness.system import PATIENCE, as_server_user, is_running, wait_until

STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
CRASH = re.compile(
    r"\(PID \d+\) (was terminated by signal|exited with exit code (?![01]\b))"
    r"|PANIC: |^TRAP: |panicked at |Sanitizer: |: runtime error: "
)
PORT = 5432
"""It only names the socket, in a folder of the cluster's own."""
SSL_REQUEST = struct.pack("!II", 8, 80877103)


class StartError(AssertionError):
    """The server exited instead of starting. The message is its log."""


class Postmaster:
    def __init__(self, bindir: Path, folder: Path, env: dict[str, str], wrapper: Sequence[object]) -> None:
        self.bindir = bindir
        self.datadir = folder / "data"
        self.socket_dir = folder / "socket"
        self.log_path = folder / "log"
        self.log_path.touch()
        self.env = env
        """Added to the server's environment at its next start."""
        self._wrapper = [str(word) for word in wrapper]
        self._process: subprocess.Popen[bytes] | None = None
        self._expected_crashes: list[str] = []
        self._checked_lines = 0

    def log(self) -> str:
        """All that the server has logged, over all its starts."""
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern: str, since: int = 0) -> re.Match[str]:
        """Wait for a regular expression in the log. `since` is an earlier `len(cluster.log())`."""
        return wait_until(lambda: re.search(pattern, self.log()[since:]), f"{pattern!r} in the log")

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        """The postmaster's."""
        return int(self._lock_file()[0])

    def pids(self) -> list[int]:
        """Every process of this cluster, those that outlived their postmaster too."""
        ours = (str(self.datadir), str(self.bindir / "postgres"))
        found = []
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if (os.readlink(f"/proc/{name}/cwd"), os.readlink(f"/proc/{name}/exe")) == ours:
                    found.append(int(name))
        return found

    def _lock_file(self) -> list[str]:
        try:
            return (self.datadir / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return []

    def start(self) -> None:
        """Start, and wait until it accepts connections. Raises `StartError` if it exits instead."""
        assert not self.running, "the server is running already"
        logged, stale_pid = len(self.log()), self._lock_file()[:1]
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [*self._wrapper, self.bindir / "postgres", "-D", self.datadir],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.env,
                **as_server_user(),
            )

        def is_ready() -> bool:
            lines = self._lock_file()
            return len(lines) >= 8 and lines[:1] != stale_pid and lines[7].strip() in ("ready", "standby")

        wait_until(lambda: not self.running or is_ready(), "the server to start", 2 * PATIENCE)
        if not self.running:
            self._reap()
            raise StartError(self.log()[logged:])

    def _reap(self) -> None:
        """Collect the postmaster. Nobody logs its own crash, so that is added to the log here."""
        if self._process:
            status = self._process.wait(2 * PATIENCE)
            if status < 0:
                with self.log_path.open("a") as log:
                    log.write(f"postmaster (PID {self._process.pid}) was terminated by signal {-status}\n")
        self._process = None

    def stop(self, mode: str = "fast") -> None:
        """Stop in one of pg_ctl's modes, and wait until it has."""
        number, deadline = STOP_SIGNALS[mode], time.monotonic() + PATIENCE
        # One that is stopping already removes its lock file a moment before it exits.
        while self._process and self.running and (lines := self._lock_file()) and time.monotonic() < deadline:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.kill(int(lines[0]), number)
                self._process.wait(1)
            number = signal.SIGCHLD  # for the reason that `crash_backend` gives
        self._reap()

    def _signal_reload(self) -> None:
        logged = len(self.log())
        os.kill(self.pid, signal.SIGHUP)
        self.wait_for_log("received SIGHUP", logged)
        # The postmaster accepts this only after it has signalled its children. It never becomes a session.
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(PATIENCE)
            probe.connect(f"{self.socket_dir}/.s.PGSQL.{PORT}")
            probe.sendall(SSL_REQUEST)
            probe.recv(1)

    def expect_crash(self, pattern: str = "was terminated by signal 9") -> None:
        """Declare that the crashes whose log lines match this regular expression are part of the test."""
        self._expected_crashes.append(pattern)

    def crash_backend(self, pid: int) -> None:
        """Kill one child of the postmaster, and wait until the server has restarted after it."""
        assert pid in self.pids(), f"{pid} is not a process of this cluster"
        logged, postmaster = len(self.log()), self.pid
        self.expect_crash(rf"\(PID {pid}\) was terminated by signal 9\b")
        os.kill(pid, signal.SIGKILL)

        def has_restarted() -> re.Match[str] | None:
            # Before 16 the postmaster restarts inside a signal handler. On a busy machine that can happen
            # just before it sleeps, and then it starts no checkpointer for a minute, or until it is woken.
            os.kill(postmaster, signal.SIGCHLD)
            return re.search("ready to accept (read-only )?connections", self.log()[logged:])

        wait_until(has_restarted, "the server to restart")

    def kill_postmaster(self) -> None:
        """Kill the postmaster alone, and wait until its children have noticed and gone."""
        assert self._process, "the server is not running"
        self.expect_crash(rf"postmaster \(PID {self._process.pid}\) was terminated by signal 9")
        os.kill(self.pid, signal.SIGKILL)
        self._reap()
        wait_until(lambda: not self.pids(), "the postmaster's children to exit")

    def signal_all(self, number: int) -> None:
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def _shut_down(self) -> None:
        """Leave no process and none of PostgreSQL's shared memory, whatever state the test left."""
        self.signal_all(signal.SIGCONT)
        try:
            self.stop()
        finally:
            survivors = self.pids()
            self.signal_all(signal.SIGKILL)
            wait_until(lambda: not any(map(is_running, survivors)), "the server's processes to die")
            if self._lock_file():
                # Only a later start frees the shared memory of a postmaster that was killed.
                subprocess.run(
                    [self.bindir / "postgres", "--single", "-D", self.datadir, "-cshared_preload_libraries="],
                    input=b"",
                    capture_output=True,
                    check=False,
                    **as_server_user(),
                )

    def check_for_crashes(self) -> None:
        """Fail if the log shows, since the last check, a crash that was not declared."""
        __tracebackhide__ = True
        if not self.running:
            self._reap()
        lines = self.log().splitlines()
        fresh, self._checked_lines = lines[self._checked_lines :], len(lines)
        crashes = [
            line
            for line in fresh
            if CRASH.search(line) and not any(re.search(known, line) for known in self._expected_crashes)
        ]
        if crashes:
            raise AssertionError("\n".join(["the server crashed:", *crashes, "its log ends:", *lines[-30:]]))
