"""The tool that adds the hooks to PostgreSQL's source, on the distribution's real source."""

import re
import shutil
import sys

import pytest

from harness import CHECKOUT, run
from tooling import servers, source

pytestmark = [pytest.mark.only(source="hooks"), pytest.mark.one_server, pytest.mark.usefixtures("server")]

HEADER = "src/include/utils/wait_event.h"
IMPLEMENTATION = "src/backend/utils/activity/wait_event.c"


def add_hooks(tree, check=True):
    return run(sys.executable, CHECKOUT / "postgres/add_hooks.py", tree, check=check)


def contents(tree):
    return {str(path.relative_to(tree)): path.read_bytes() for path in tree.rglob("*") if path.is_file()}


def times(tree):
    return {path: path.stat().st_mtime_ns for path in tree.rglob("*")}


@pytest.fixture(scope="module")
def released(server, tmp_path_factory):
    """The files of the real source that speak of waits, and one that does not."""
    folder = tmp_path_factory.mktemp("source")
    source.unpack(servers.default_source("hooked"), folder / "whole")
    kept = run("grep", "-rl", "pgstat_report_wait_", ".", cwd=folder / "whole").stdout.split()
    (folder / "part").mkdir()
    kept += ["configure.ac", "src/backend/main/main.c"]
    run("cp", "--parents", *kept, folder / "part", cwd=folder / "whole")
    shutil.rmtree(folder / "whole")
    return folder / "part"


@pytest.fixture
def tree(released, tmp_path):
    return shutil.copytree(released, tmp_path / "tree")


def test_every_wait_site_becomes_timed_and_nothing_else_changes(released, tree):
    add_hooks(tree)

    before, after = contents(released), contents(tree)
    assert before.keys() == after.keys()
    sites = {name: text for name, text in after.items() if name.endswith(".c") and name != IMPLEMENTATION}
    for name, text in sites.items():
        code = re.sub(rb"/\*.*?\*/", b"", text, flags=re.DOTALL)
        assert not re.search(rb"pgstat_report_wait_(start|end)\s*\(", code), name
        assert re.sub(rb"(pgstat_report_wait_(start|end))_timed", rb"\1", text) == before[name]
    assert sum(text.count(b"pgstat_report_wait_start_timed(") for text in sites.values()) >= 70


def test_ordinary_pair_is_kept_and_the_hooks_are_only_added(released, tree):
    add_hooks(tree)

    for name in (HEADER, IMPLEMENTATION):
        difference = run("diff", released / name, tree / name, check=False).stdout
        assert not re.search("^<", difference, re.MULTILINE)
        for symbol in ("wait_event_begin_hook", "wait_event_end_hook", "wait_event_hook_depth"):
            assert symbol in difference


def test_second_run_changes_nothing(tree):
    add_hooks(tree)
    first = contents(tree), times(tree)

    assert "has the hooks already" in add_hooks(tree).stdout
    assert (contents(tree), times(tree)) == first


def test_interrupted_run_is_finished_by_the_next(released, tree):
    add_hooks(tree)
    whole = contents(tree)
    for unwritten in (HEADER, "src/backend/storage/lmgr/lwlock.c"):
        shutil.copy(released / unwritten, tree / unwritten)

    add_hooks(tree)

    assert contents(tree) == whole


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "reason"),
    [
        ("configure.ac", r"(AC_INIT\(\[PostgreSQL\], \[)\d+", r"\g<1>13", "it is PostgreSQL 13"),
        ("configure.ac", r"(AC_INIT\(\[PostgreSQL\], \[)\d+", r"\g<1>19", "it is PostgreSQL 19"),
        ("configure.ac", r"\[PostgreSQL\]", "[Other]", "names no PostgreSQL version"),
        (HEADER, "my_wait_event_info", "renamed", "wait_event.h is not as released"),
        (IMPLEMENTATION, None, None, f"cannot read {IMPLEMENTATION}"),
    ],
    ids=["too_old", "too_new", "another_project", "changed_header", "missing_file"],
)
def test_unrecognised_tree_is_left_untouched_with_a_reason(tree, name, pattern, replacement, reason):
    if pattern:
        (tree / name).write_text(re.sub(pattern, replacement, (tree / name).read_text()))
    else:
        (tree / name).unlink()
    before = contents(tree), times(tree)

    refused = add_hooks(tree, check=False)

    assert refused.returncode == 1
    assert reason in refused.stderr
    assert "untouched" in refused.stderr
    assert (contents(tree), times(tree)) == before


def test_missing_folder_is_refused_by_name(tmp_path):
    refused = add_hooks(tmp_path / "nowhere", check=False)
    assert refused.returncode == 1
    assert f"left {tmp_path}/nowhere untouched" in refused.stderr
