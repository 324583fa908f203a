"""What the tests of the command line share: a terminal, a browser, and some scenes to look at."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from harness import Cluster, Pending, Session, need, run, wait_until

HOSTILE = '=1+1 \x1b]0;x\x07\x9b31m\u202e</code><script>x=1</script>"};,'
"""A formula, terminal escapes, a reordering mark, markup and delimiters, in under 64 bytes."""

ACTIVE_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def hostile_session(cluster: Cluster) -> Session:
    """A tracing session whose role, application and last statement all hold `HOSTILE`."""
    quoted = '"' + HOSTILE.replace('"', '""') + '"'
    if not cluster.rows("SELECT 1 FROM pg_roles WHERE rolname = %s", HOSTILE):
        cluster.execute(f"CREATE ROLE {quoted} SUPERUSER LOGIN")
    session = cluster.connect(capture="trace", user=HOSTILE, application_name=HOSTILE)
    session.execute(f"SELECT pg_sleep(0.01) AS {quoted}, 1, 2, 3")
    finish(cluster, session)
    return session


def finish(cluster: Cluster, session: Session) -> None:
    """A client has its answer a moment before its backend has done with the statement."""
    cluster.wait_for_event(session.pid, "ClientRead")
    wait_until(lambda: cluster.cli("sessions", "--pid", session.pid)[0]["wait_event"] == "ClientRead")


@dataclass
class LockChain:
    """An idle transaction that read a table, an ALTER TABLE behind it, and a SELECT behind that."""

    holder: Session
    alter: Session
    reader: Session
    pending: list[Pending]

    @classmethod
    def form(cls, cluster: Cluster) -> "LockChain":
        """Returns when the log of blockers has both waits."""
        cluster.execute("CREATE TABLE IF NOT EXISTS orders (id int)")
        names = ("forgotten", "migration", "shop")
        holder, alter, reader = (cluster.connect(capture="trace", application_name=name) for name in names)
        holder.execute("BEGIN")
        holder.execute("SELECT count(*) FROM orders")
        pending = [alter.start("ALTER TABLE orders ALTER id SET DEFAULT 1")]
        cluster.wait_for_event(alter.pid, "relation")
        pending.append(reader.start("SELECT id FROM orders"))
        logged = "SELECT count(DISTINCT pid) = 2 FROM waitscope_blockers WHERE pid IN (%s, %s)"
        wait_until(lambda: cluster.value(logged, alter.pid, reader.pid), "both waits to be logged")
        return cls(holder, alter, reader, pending)

    def release(self, cluster: Cluster) -> None:
        self.holder.execute("COMMIT")
        for statement in self.pending:
            statement.result()
        wait_until(
            lambda: not cluster.rows("SELECT 1 FROM waitscope_blockers WHERE ongoing"), "the log to close"
        )


def kill_everything(cluster: Cluster) -> None:
    """As a power cut would: no process gets to notice that another has gone."""
    cluster.expect_crash()
    cluster.signal_all(signal.SIGSTOP)
    cluster.signal_all(signal.SIGKILL)
    wait_until(lambda: not cluster.pids() and not cluster.running, "every process to die")


def peak_memory(*command: object) -> int:
    """The most KiB, mapped files left out, that a command is seen to hold while its output is read."""
    read_end, write_end = os.pipe()
    words = [str(word) for word in command]
    pid = os.posix_spawn(words[0], words, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, write_end, 1)])
    os.close(write_end)
    peak = 0
    with open(read_end, "rb", buffering=0) as output:
        while output.read(1 << 16):
            if held := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                peak = max(peak, int(held[1]))
    assert os.waitpid(pid, 0)[1] == 0
    assert peak > 0, "it ended before it could be measured"
    return peak


class Terminal:
    """A command in a tmux of its own. The screen stays when the command ends, with `[exit N]` on it."""

    def __init__(self, *command: object, columns: int = 80, rows: int = 24, **env: str) -> None:
        need(shutil.which("tmux"), "tmux is missing")
        self._folder = tempfile.mkdtemp(prefix="waitscope-tmux-", dir="/tmp")
        settings = [f"{name}={value}" for name, value in env.items()]
        line = shlex.join(["env", "-u", "NO_COLOR", *settings, *map(str, command)])
        self._tmux(
            "new-session", "-d", "-x", columns, "-y", rows, "sh", "-c", f'{line}; echo "[exit $?]"; cat'
        )

    def _tmux(self, *arguments: object) -> str:
        env = os.environ | {"LC_ALL": "C.UTF-8"}
        return run("tmux", "-f", "/dev/null", "-S", f"{self._folder}/socket", *arguments, env=env).stdout

    def screen(self, escapes: bool = False) -> str:
        return self._tmux("capture-pane", "-p", *(["-e"] if escapes else []))

    def wait_for(self, pattern: str) -> re.Match[str]:
        """`^` and `$` match at each line. The match's `string` is the screen."""
        __tracebackhide__ = True
        try:
            return wait_until(lambda: re.search(pattern, self.screen(), re.MULTILINE), repr(pattern))
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.screen()}") from None

    def press(self, *keys: str) -> None:
        self._tmux("send-keys", *keys)

    def resize(self, columns: int, rows: int) -> None:
        self._tmux("resize-window", "-x", columns, "-y", rows)

    def ask(self, variable: str) -> str:
        """One of tmux's format variables, such as `pane_title` or `alternate_on`."""
        return self._tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self._tmux("kill-server")
        shutil.rmtree(self._folder)


@contextlib.contextmanager
def browser(allowed: str) -> Iterator[tuple[Page, list[str]]]:
    """A page in headless Chromium that can load only what is under `allowed`, and all that it asks for."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "Chromium is missing")
    options = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=options) as app,
    ):
        context = app.new_context(viewport={"width": 1200, "height": 900}, service_workers="block")
        asked: list[str] = []
        context.on("request", lambda request: asked.append(request.url))
        context.route(lambda address: not address.startswith(allowed), lambda route: route.abort())
        yield context.new_page(), asked
