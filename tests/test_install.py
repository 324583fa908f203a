"""What users get: the installed tree, the Debian packages and the crate."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from harness import CHECKOUT, need, run
from tooling import builds

pytestmark = pytest.mark.one_server


def test_a_c_program_builds_with_pkg_config_alone(product, tmp_path):
    env = os.environ | {"PKG_CONFIG_PATH": str(product.library.parent / "pkgconfig")}
    ask = ("pkg-config", f"--define-variable=prefix={product.prefix}")
    flags = run(*ask, "--cflags", "--libs", "waitscope", env=env).stdout.split()
    (tmp_path / "version.c").write_text(
        "#include <stdio.h>\n#include <waitscope.h>\nint main(void) { puts(waitscope_version()); }\n"
    )
    run("cc", tmp_path / "version.c", "-o", tmp_path / "version", *flags)
    assert run(tmp_path / "version").stdout == run(*ask, "--modversion", "waitscope", env=env).stdout


def test_every_file_that_names_the_version_agrees(product):
    version = re.search(r'^version = "(.*)"', (CHECKOUT / "Cargo.toml").read_text(), re.M)[1]
    meta = json.loads((CHECKOUT / "META.json").read_text())
    assert meta["version"] == meta["provides"]["waitscope"]["version"] == version
    assert (CHECKOUT / meta["provides"]["waitscope"]["file"]).exists()
    assert (CHECKOUT / "packaging/changelog").read_text().startswith(f"waitscope ({version}-1)")
    assert product.run("--version").stdout.split() == ["waitscope", version]


@pytest.fixture
def clone(tmp_path):
    need((CHECKOUT / ".git").exists(), "this is no git checkout")
    run("git", "clone", "--quiet", CHECKOUT.as_uri(), tmp_path / "subprojects/waitscope")
    return tmp_path / "subprojects/waitscope"


@pytest.mark.stress
def test_a_c_program_builds_as_a_meson_subproject(clone, tmp_path):
    (tmp_path / "meson.build").write_text(
        "project('user', 'c')\n"
        "executable('user', 'user.c', dependencies: dependency('waitscope', fallback: 'waitscope'))\n"
    )
    (tmp_path / "user.c").write_text(
        "#include <stdio.h>\n#include <waitscope.h>\nint main(void) { puts(waitscope_status_message(0)); }\n"
    )
    run("meson", "setup", "--force-fallback-for=waitscope", tmp_path / "build", tmp_path)
    run("meson", "compile", "-C", tmp_path / "build")
    assert run(tmp_path / "build/user").stdout == "success\n"


@pytest.mark.stress
def test_a_clone_installs_packages_and_uninstalls(clone, tmp_path):
    need(shutil.which("dpkg-deb"), "this is no Debian")
    root = tmp_path / "root"
    run("make", "-C", clone, "install", f"DESTDIR={root}")
    installed = {path.name for path in root.rglob("*") if not path.is_dir()}
    assert {"waitscope", "waitscope.so", "waitscope.control", "waitscope.h", "waitscope.pc"} <= installed

    run("make", "-C", clone, "deb")
    for package in (clone / "build/deb").glob("*.deb"):
        run("dpkg-deb", "--extract", package, tmp_path / "packaged")
    extras = {"waitscope.1.gz", "waitscope-ui.1.gz", "_waitscope", "crates.gz"}
    assert installed | extras <= {path.name for path in (tmp_path / "packaged").rglob("*")}
    run("lintian", "--fail-on=error", *(clone / "build/deb").glob("*.deb"))

    run("make", "-C", clone, "uninstall", f"DESTDIR={root}")
    assert [path for path in root.rglob("*") if not path.is_dir()] == []

    run("cargo", "package", "--quiet", "-p", "waitscope", cwd=clone)
    assert list((clone / "target/package").glob("waitscope-*.crate"))


@pytest.mark.stress
def test_the_pgxn_client_installs_and_checks_the_archive(clone, server):
    run("make", "-C", clone, "dist")
    (archive,) = (clone / "build").glob("*.zip")
    root = server.root.with_name("pgxn")
    pg_config = builds.copy_server(server.pg_config, root) / "pg_config"
    # The client tries whether it can write there.
    Path(run(pg_config, "--libdir").stdout.strip()).mkdir(parents=True, exist_ok=True)
    for command in ("install", "check"):
        run("pgxn", command, "--pg_config", pg_config, archive, env=os.environ | {"PREFIX": str(root)})
    assert run(root / "bin/waitscope", "--version").stdout.split()[1] in archive.name


def test_a_server_that_is_too_new_is_refused_in_one_line(tmp_path):
    (tmp_path / "pg_config").write_text("#!/bin/sh\necho PostgreSQL 19beta1\n")
    (tmp_path / "pg_config").chmod(0o755)
    for target in ("all", "install"):
        done = run("make", "-s", "-C", CHECKOUT, target, f"PG_CONFIG={tmp_path}/pg_config", check=False)
        complaints = [line for line in done.stderr.splitlines() if not line.startswith("make")]
        assert (done.returncode, len(complaints)) == (2, 1)
        assert "PostgreSQL 19beta1. This release supports PostgreSQL 14 to 18 only." in complaints[0]


@pytest.mark.only(sanitized=False)
def test_installcheck_passes_on_an_installed_server(server):
    assert (
        "passed" in run("make", "-C", CHECKOUT, "installcheck", f"PG_CONFIG={server.bindir}/pg_config").stdout
    )


@pytest.mark.parametrize(
    ("env", "data"),
    [({"INSTANCE": "15-my-app"}, "/var/lib/postgresql/15/my-app"), ({"PGDATA": "/srv/a b"}, "/srv/a b")],
)
def test_the_unit_finds_a_cluster_whose_name_has_a_dash(tmp_path, env, data):
    unit = (CHECKOUT / "packaging/waitscope-serve@.service").read_text()
    # As systemd reads it.
    command = re.search(r"^ExecStart=(.*)", unit, re.M)[1].replace("%%", "%").replace("$$", "$")
    (tmp_path / "waitscope").write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    (tmp_path / "waitscope").chmod(0o755)
    done = run(*shlex.split(command), env={"PATH": str(tmp_path), "LISTEN": ":1", **env})
    assert done.stdout == f"serve|--listen|:1|-D|{data}|"
