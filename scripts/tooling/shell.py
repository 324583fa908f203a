"""Running commands, reporting progress, and the cache outside the checkout."""

import contextlib
import fcntl
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


class ToolError(Exception):
    """A failure whose message tells the user all that they need."""


def say(message: str) -> None:
    print(f"waitscope: {message}", file=sys.stderr, flush=True)


def run_main(main: Callable[[], None]) -> None:
    """Run a script's entry point, turning expected failures into a message and exit status 1."""
    try:
        main()
    except (ToolError, OSError) as error:
        sys.exit(f"waitscope: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def output(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """Run a command quietly and return what it printed. A failure quotes the end of that."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
    except OSError as error:
        raise ToolError(f"cannot run {words[0]}: {error.strerror}. Check that it is installed.") from error
    if done.returncode != 0:
        last_lines = done.stdout.splitlines()[-20:] + done.stderr.splitlines()[-30:]
        raise ToolError("\n".join([f"`{shlex.join(words)}` failed:", *last_lines]))
    return done.stdout.strip()


def run(*command: str | Path) -> None:
    """Run a command in the user's sight. It prints to stderr, since stdout carries a script's answer."""
    words = [str(word) for word in command]
    if subprocess.run(words, stdout=2, check=False).returncode != 0:
        raise ToolError(f"`{shlex.join(words)}` failed; the reason is above.")


def install_dependencies(group: str) -> None:
    run(CHECKOUT / "scripts/deps.sh", group)


def cache_folder() -> Path:
    """Root's cache is not in its home, which the user that runs its servers may not be able to enter."""
    if chosen := os.environ.get("WAITSCOPE_CACHE"):
        return Path(chosen).resolve()
    if os.geteuid() == 0:
        return Path("/var/cache/waitscope")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "waitscope"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a lock that stands beside the folder, so that the folder itself can be removed and made anew."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(folder.name + ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process that is using {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Return a folder of the cache. If it is missing or half made, `fill` creates it first."""
    folder = cache_folder() / name
    marker = folder / ".complete"
    if marker.exists():
        return folder
    umask = os.umask(0o022)
    try:
        with locked(folder):
            if not marker.exists():
                output("rm", "-rf", "--", folder)
                fill(folder)
                marker.touch()
    finally:
        os.umask(umask)
    return folder
