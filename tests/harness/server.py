"""A private copy of a PostgreSQL installation, with the extension and the test modules in it."""

import os
from dataclasses import dataclass
from pathlib import Path

from harness.product import Product
from harness.system import as_server_user, give_to_server_user, run
from tooling import builds, servers
from tooling.shell import CHECKOUT, output


@dataclass(frozen=True)
class Server:
    name: str
    major: int
    hooked: bool
    """Whether it has the wait event hooks."""
    pg_config: Path
    """That of the original, into which nothing may be installed."""
    root: Path
    bindir: Path
    """That of the copy."""

    @classmethod
    def prepare(cls, name: str, run_folder: Path, rebuild: bool = True) -> "Server":
        """Get the server, build for it, and copy both into a folder that any user can enter."""
        pg_config = servers.pg_config(name)
        root = run_folder / builds.folder_of(name).name
        header = Path(output(pg_config, "--includedir-server"), "utils/wait_event.h")
        server = cls(
            name=name,
            major=servers.major_of(pg_config),
            hooked="wait_event_begin_hook" in header.read_text(),
            pg_config=pg_config,
            root=root,
            bindir=builds.stage(name, pg_config, root, rebuild),
        )
        if server.sanitized:
            flags = ("-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-fsanitize=address")
            source = CHECKOUT / "ctests/support/headroom.c"
            # Unless this is first, ASan starts inside a call of bindtextdomain, and the next one hangs.
            run("cc", *flags, "-Wl,-z,initfirst", source, "-o", root / "start_asan.so")
        server.initdb(server.template)
        return server

    @property
    def source(self) -> str:
        """What `waitscope.source = auto` must choose here."""
        return "hooks" if self.hooked else "calls"

    @property
    def sanitized(self) -> bool:
        """Whether it runs under AddressSanitizer, which holds on to freed memory and reserves terabytes."""
        return self.name.endswith(builds.SANITIZED)

    @property
    def environment(self) -> dict[str, str]:
        """What its processes need in order to load this build of the extension."""
        if not self.sanitized:
            return {}
        return {
            "LD_PRELOAD": f"{self.root}/start_asan.so {output('cc', '-print-file-name=libasan.so')}",
            # PostgreSQL frees nothing at exit, and measures its stack by the addresses of local variables.
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:abort_on_error=1"
            ":verify_asan_link_order=0",
            "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
        }

    @property
    def product(self) -> Product:
        return Product(self.root / "usr/local")

    @property
    def pkglibdir(self) -> Path:
        return Path(output(self.bindir / "pg_config", "--pkglibdir"))

    @property
    def regress(self) -> Path:
        """The folder with pg_regress and its tests. Only servers that are built from source have one."""
        return servers.regress_folder(self.pg_config)

    @property
    def template(self) -> Path:
        return self.root / "template"

    def initdb(self, datadir: Path, *options: str) -> None:
        datadir.mkdir(mode=0o700)
        give_to_server_user(datadir)
        defaults = ("--username=postgres", "--auth=trust", "--no-locale", "--encoding=UTF8", "--no-sync")
        env = os.environ | {"TZ": "UTC"}
        run(self.bindir / "initdb", *defaults, *options, datadir, env=env, **as_server_user())
