"""A real terminal to run a command in."""

import os
import re
import shlex
import shutil
import tempfile

from harness import need, run, wait_until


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

    def unwrapped_screen(self) -> str:
        """With each line that ran over the edge joined again."""
        return self._tmux("capture-pane", "-p", "-J")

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
