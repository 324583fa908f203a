"""A throw-away cluster: its settings, and the clients that talk to it."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import psycopg

from harness.postmaster import PORT, Postmaster
from harness.server import Server
from harness.session import Row, Session
from harness.system import as_server_user, give_to_server_user, is_running, run, state_of, wait_until
from tooling.shell import CHECKOUT

DEFAULT_SETTINGS = {
    "listen_addresses": "",
    "port": PORT,
    "shared_buffers": "16MB",
    "max_connections": 40,
    "log_line_prefix": "%m [%p] ",
}
OUR_SETTINGS = (
    *("capture", "source", "ring_size", "max_memory", "directory"),
    *("max_queries", "query_text", "log_min_duration", "blockers_after", "history"),
    *("retention", "max_disk", "history_directory", "keep_slow", "monotonic_clock"),
)
MOST_SLEW = 0.0003


def slew() -> float:
    """How far time synchronisation has CLOCK_MONOTONIC from the raw clock's pace, which the counter keeps."""

    def offset() -> int:
        return max(time.monotonic_ns() - time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) for _ in range(3))

    def try_once() -> float:
        start, before = time.monotonic_ns(), offset()
        time.sleep(0.005)
        return abs(offset() - before) / (time.monotonic_ns() - start)

    # A preemption between two readings only ever adds.
    return min(try_once() for _ in range(3))


class Cluster(Postmaster):
    """Listens on a Unix socket only, and trusts every role. Its superuser and its database are `postgres`.

    settings, **more   postgresql.conf. As keywords, ours need no prefix: `capture="trace"`. None removes one.
    preload            shared_preload_libraries; "" gives an unloaded server
    extension          whether to CREATE EXTENSION at the first start; by default, if it is preloaded
    initdb             options for initdb, such as ["--allow-group-access"]
    wrapper            a command to run the server under
    start              False leaves it stopped
    standby_of         makes it a streaming standby of that cluster, from a base backup
    """

    alive: ClassVar[list["Cluster"]] = []

    def __init__(
        self,
        server: Server,
        settings: Mapping[str, object] | None = None,
        *,
        preload: str = "waitscope",
        extension: bool | None = None,
        initdb: Sequence[str] = (),
        wrapper: Sequence[object] = (),
        start: bool = True,
        standby_of: "Cluster | None" = None,
        **more: object,
    ) -> None:
        self.server = server
        self.folder = Path(tempfile.mkdtemp(prefix="cluster-", dir=server.root.parent))
        """Scratch space that the server's user can write and any user can enter."""
        self.segment_dir = Path(tempfile.mkdtemp(prefix="waitscope-test-", dir="/dev/shm"))
        """The default of `waitscope.directory`."""
        super().__init__(server.bindir, self.folder, server.environment, wrapper)
        self.settings: dict[str, object] = {
            **DEFAULT_SETTINGS,
            "unix_socket_directories": self.socket_dir,
            "shared_preload_libraries": preload,
            "waitscope.directory": self.segment_dir,
            # Tests compare our times with the server's and with their own, so all must run at one pace.
            "waitscope.monotonic_clock": "on" if slew() > MOST_SLEW else None,
        }
        preloaded = "waitscope" in preload.replace(",", " ").split()
        self._extension_is_due = not standby_of and (preloaded if extension is None else extension)
        self._sessions: list[Session] = []
        self._programs: list[subprocess.Popen[str]] = []
        self._observer: Session | None = None
        self.alive.append(self)
        try:
            self._create_files(initdb, standby_of)
            self.configure(settings, **more)
            if start:
                self.start()
        except BaseException:
            self.destroy()
            raise

    def _create_files(self, initdb: Sequence[str], primary: "Cluster | None") -> None:
        self.socket_dir.mkdir(mode=0o700)
        for folder in (self.folder, self.segment_dir):
            folder.chmod(0o755)
        for folder in (self.folder, self.segment_dir, self.socket_dir):
            give_to_server_user(folder)
        if primary:
            options = ("--write-recovery-conf", "--checkpoint=fast", "--no-sync")
            primary.tool("pg_basebackup", "--pgdata", self.datadir, *options, **as_server_user())
        elif initdb:
            self.server.initdb(self.datadir, *initdb)
        else:
            run("cp", "-a", self.server.template, self.datadir)
        self._initial_conf = (self.server.template / "postgresql.conf").read_text()

    # Settings and life cycle

    def configure(self, settings: Mapping[str, object] | None = None, **more: object) -> None:
        """Change postgresql.conf, without telling the server."""
        self.settings.update(settings or {})
        for name, value in more.items():
            self.settings[f"waitscope.{name}" if name in OUR_SETTINGS else name] = value
        lines = [self._initial_conf]
        for name, value in self.settings.items():
            if value is not None:
                quoted = str(value).replace("\\", "\\\\").replace("'", "''")
                lines.append(f"{name} = '{quoted}'\n")
        # Sessions may still be reading it for the last reload.
        draft = self.datadir / "postgresql.conf.new"
        draft.write_text("".join(lines))
        give_to_server_user(draft)
        draft.replace(self.datadir / "postgresql.conf")

    def start(self) -> None:
        super().start()
        if self._extension_is_due:
            self._extension_is_due = False
            self.execute("CREATE EXTENSION waitscope")

    def stop(self, mode: str = "fast") -> None:
        if self._observer:
            self._observer.close(wait=False)
        super().stop(mode)

    def restart(self, mode: str = "fast", **settings: object) -> None:
        self.stop(mode)
        self.configure(None, **settings)
        self.start()

    def reload(self, settings: Mapping[str, object] | None = None, **more: object) -> None:
        """Change settings and reload. On return, each session has them from its next statement."""
        self.configure(settings, **more)
        self._signal_reload()

    def close_clients(self, since: tuple[int, int] = (0, 0)) -> None:
        """End the sessions and programs that were started after `since`, a value of `client_counts`."""
        sessions, programs = self._sessions[since[0] :], self._programs[since[1] :]
        del self._sessions[since[0] :], self._programs[since[1] :]
        for program in programs:
            with program:
                program.kill()
        for session in sessions:
            session.close(wait=False)
        # A backend that is waiting does not notice that its client has gone.
        backends = {session.pid for session in sessions}.intersection(self.pids())
        for pid in backends:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
                os.kill(pid, signal.SIGCONT)
        wait_until(lambda: not any(map(is_running, backends)), "the test's backends to exit")

    def client_counts(self) -> tuple[int, int]:
        return len(self._sessions), len(self._programs)

    def destroy(self) -> None:
        """Stop it, remove its files, and fail if it crashed. The fixtures call this."""
        __tracebackhide__ = True
        if self not in self.alive:
            return
        self.alive.remove(self)
        with contextlib.ExitStack() as steps:  # All of them run, the last one first.
            steps.callback(shutil.rmtree, self.folder)
            steps.callback(shutil.rmtree, self.segment_dir, ignore_errors=True)
            steps.callback(self.check_for_crashes)
            steps.callback(self._shut_down)
            steps.callback(self.close_clients)

    # SQL

    def _connect(self, **parameters: Any) -> Session:
        defaults = {"host": str(self.socket_dir), "port": PORT, "user": "postgres", "dbname": "postgres"}
        return Session(**(defaults | parameters))

    def connect(self, capture: str | None = None, **parameters: Any) -> Session:
        """Open a session. The parameters are libpq's: `user`, `dbname`, `options`, `application_name`."""
        if capture:
            parameters["options"] = f"-c waitscope.capture={capture} {parameters.get('options', '')}"
        session = self._connect(**parameters)
        self._sessions.append(session)
        return session

    def connect_at_rest(self, **parameters: Any) -> Session:
        """A session that has slept once. Until then its latch is set, and `pg_sleep` would wait twice."""
        session = self.connect(**parameters)
        self.wait_for_event(session.pid, "ClientRead")
        return session

    @property
    def observer(self) -> Session:
        """The superuser's session behind `execute`, `rows`, `row`, `value` and `column`.

        It does not collect, so looking changes no figure. It reconnects after a crash or a restart.
        """
        if self._observer and not is_running(self._observer.pid):
            self._observer.close(wait=False)
        if not self._observer or self._observer.connection.closed:
            self._observer = self._connect(application_name="observer", options="-c waitscope.capture=off")
        return self._observer

    def execute(self, sql: str, *parameters: object) -> None:
        self.observer.execute(sql, *parameters)

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        return self.observer.rows(sql, *parameters)

    def row(self, sql: str, *parameters: object) -> Row:
        return self.observer.row(sql, *parameters)

    def value(self, sql: str, *parameters: object) -> Any:
        return self.observer.value(sql, *parameters)

    def column(self, sql: str, *parameters: object) -> list[Any]:
        return self.observer.column(sql, *parameters)

    def accepts_connections(self) -> bool:
        try:
            return bool(self.value("SELECT true"))
        except psycopg.OperationalError:
            return False

    def wait_for_event(self, pid: int, event: str) -> None:
        """Wait until a process sleeps in a wait event, whose case does not matter.

        pg_stat_activity shows the event a moment before any hook or wrapper has seen it begin.
        """
        sql = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND lower(wait_event) = lower(%s)"
        wait_until(lambda: self.rows(sql, pid, event) and state_of(pid) == "S", f"{pid} to wait in {event}")

    @property
    def segment(self) -> Path:
        """The running server's."""
        return Path(self.value("SELECT segment FROM waitscope_info"))

    def create_module_functions(self, module: str) -> None:
        """Run tests/modules/MODULE.sql, which declares that module's functions."""
        self.execute((CHECKOUT / "tests/modules" / f"{module}.sql").read_text())

    # Programs

    @property
    def client_env(self) -> dict[str, str]:
        """An environment in which libpq's programs reach this cluster."""
        place = {"PGHOST": str(self.socket_dir), "PGPORT": str(PORT)}
        return os.environ | place | {"PGUSER": "postgres", "PGDATABASE": "postgres"}

    def tool(self, name: str, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run one of the server's programs against this cluster. The options are those of `run`."""
        __tracebackhide__ = True
        env = self.client_env | options.pop("env", {})
        return run(self.bindir / name, *arguments, env=env, **options)

    def psql(self, *arguments: object, **options: Any) -> str:
        """Run psql, unaligned and without headings: `cluster.psql("-c", "SELECT 1")` is "1"."""
        return self.tool("psql", "-XAtq", "-vON_ERROR_STOP=1", *arguments, **options).stdout.strip()

    def pgbench(self, *arguments: object, script: str | None = None, **options: Any) -> str:
        """Run pgbench to its end, with a custom script if one is given, and return its report."""
        if script:
            return self.tool("pgbench", "-n", "-f-", *arguments, input=script, **options).stdout
        return self.tool("pgbench", *arguments, **options).stdout

    def spawn(self, program: str | Path, *arguments: object, **options: Any) -> subprocess.Popen[str]:
        """Start "waitscope", one of the server's programs or a path, with pipes. It is killed at the end."""
        path = self.server.product.cli if program == "waitscope" else self.bindir / program
        if program == "waitscope":
            arguments = self._aimed(arguments)
        env = self.client_env | options.pop("env", {})
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | options
        process = subprocess.Popen([path, *map(str, arguments)], text=True, env=env, **options)
        self._programs.append(process)
        return process

    def _aimed(self, arguments: tuple[object, ...]) -> tuple[object, ...]:
        return arguments if "--file" in arguments or "-D" in arguments else (*arguments, "-D", self.datadir)

    def cli(self, *arguments: object, **options: Any) -> list[Row]:
        """Run a row command of the command line on this cluster: `cluster.cli("waits", "--pid", 7)`."""
        __tracebackhide__ = True
        return self.server.product.rows(*self._aimed(arguments), **options)

    def cli_raw(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run any command on this cluster. Pass `check=False` to expect a failure."""
        __tracebackhide__ = True
        return self.server.product.run(*self._aimed(arguments), **options)
