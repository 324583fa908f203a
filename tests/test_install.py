"""What users get: the installed tree, the Debian packages and the crate."""

import json
import os
import re
import shutil

import pytest

from harness import CHECKOUT, need, run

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
    assert product.run("--version").stdout.split() == ["waitscope", version]


@pytest.fixture
def clone(tmp_path):
    need((CHECKOUT / ".git").exists(), "this is no git checkout")
    run("git", "clone", "--quiet", CHECKOUT.as_uri(), tmp_path / "subprojects/waitscope")
    return tmp_path / "subprojects/waitscope"


@pytest.mark.stress
@pytest.mark.timeout(900)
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
@pytest.mark.timeout(1800)
def test_a_clone_installs_packages_and_uninstalls(clone, tmp_path):
    need(shutil.which("dpkg-deb"), "this is no Debian")
    root = tmp_path / "root"
    run("make", "-C", clone, "install", f"DESTDIR={root}")
    installed = {path.name for path in root.rglob("*") if not path.is_dir()}
    assert {"waitscope", "waitscope.so", "waitscope.control", "waitscope.h", "waitscope.pc"} <= installed

    run("make", "-C", clone, "deb")
    for package in (clone / "build/deb").glob("*.deb"):
        run("dpkg-deb", "--extract", package, tmp_path / "packaged")
    assert installed <= {path.name for path in (tmp_path / "packaged").rglob("*")}

    run("make", "-C", clone, "uninstall", f"DESTDIR={root}")
    assert [path for path in root.rglob("*") if not path.is_dir()] == []

    run("cargo", "package", "--quiet", "-p", "waitscope", cwd=clone)
    assert list((clone / "target/package").glob("waitscope-*.crate"))
