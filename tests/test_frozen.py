"""What programs, databases and files rely on may be added to, and never changed. abi/ has the record."""

import re

import pytest

import freeze
from harness import CHECKOUT, need, run


@pytest.mark.parametrize("part", freeze.PARTS)
def test_the_surface_changes_only_by_addition(part, product):
    frozen, now = freeze.frozen(part), freeze.PARTS[part](freeze.Built(product.library, product.cli))
    assert frozen
    assert [fact for fact in frozen if fact not in now] == []


def test_the_library_exports_what_the_header_declares_and_nothing_else(product):
    declared = [line for line in freeze.prototypes() if not line.startswith("typedef")]
    names = {re.findall(r"(waitscope_\w+)(?:\(|$)", line)[0] for line in declared}
    assert set(freeze.symbols(product.library)) == names | {"soname: [libwaitscope.so.1]"}


@pytest.mark.parametrize(("version", "view_count"), [(1, 9), (2, 13)])
def test_a_segment_of_each_released_format_still_gives_the_same_rows(product, version, view_count):
    frozen = freeze.frozen_rows(freeze.segment_of(version))
    views = {row["view"] for row in frozen}
    now = freeze.rows_in(freeze.segment_of(version), product.library, views)
    assert len(views) == view_count
    assert len(now) == len(frozen)
    for row, expected in zip(now, frozen, strict=True):
        assert {column: row[column] for column in expected} == expected


def test_every_function_that_takes_a_handle_is_tried_with_bad_ones():
    takers = re.findall(r"(waitscope_\w+)\(struct waitscope_\w+ \*[,)]", "\n".join(freeze.prototypes()))
    tried = re.findall(r"REFUSED\((waitscope_\w+)\(", (CHECKOUT / "ctests/arguments.c").read_text())
    assert sorted(tried) == sorted(takers)


@pytest.mark.stress
@pytest.mark.parametrize("commit", freeze.RELEASES.values(), ids=freeze.RELEASES.keys())
def test_a_released_command_line_compiles_against_the_library(commit, tmp_path):
    is_there = run("git", "-C", CHECKOUT, "cat-file", "-e", commit, check=False).returncode == 0
    need(is_there, f"this checkout's history lacks {commit}")
    run("git", "-C", CHECKOUT, "archive", f"--output={tmp_path}/cli.tar", commit, "cli", "Cargo.lock")
    # With their old times, Cargo would take these files for those that it checked last.
    run("tar", "--touch", "-xf", "cli.tar", cwd=tmp_path)
    # Its manifest asks for the library at "..", so today's stands there.
    for name in ("Cargo.toml", "build.rs", "src", "include", "benches"):
        (tmp_path / name).symlink_to(CHECKOUT / name)
    run("cargo", "check", "--package=waitscope-cli", f"--target-dir={CHECKOUT}/target/released", cwd=tmp_path)
