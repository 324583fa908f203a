"""What a new process inherits, and how the code is laid out for it. The benchmarks count its page faults."""

import re

import pytest

from harness import run

pytestmark = [pytest.mark.one_server, pytest.mark.only(sanitized=False)]


def test_loading_leaves_the_postmasters_malloc_as_it_was(make_cluster):
    for preload in ("", "waitscope"):
        cluster = make_cluster(preload=preload, capture="stats")
        cluster.create_module_functions("large_block")
        assert cluster.connect().value("SELECT large_block_is_mapped()"), preload


@pytest.mark.parametrize("file", ["waitscope.so", "libwaitscope.so.1"])
def test_no_code_runs_at_exit(server, file):
    entries = run("readelf", "--dynamic", server.pkglibdir / file).stdout
    assert "(NEEDED)" in entries
    assert "(FINI" not in entries


def test_a_sessions_code_lies_together_and_apart_from_the_readers(server):
    listing = run("objdump", "--syms", "--demangle", server.pkglibdir / "libwaitscope.so.1").stdout
    functions = re.findall(r" F (\S+)\s+\w+\s+(?:\.hidden )?(.*)", listing)

    def sections_of(pattern):
        return {section for section, name in functions if re.match(pattern, name)}

    for pattern in (
        "waitscope_begin$",
        "waitscope_writer_open$",
        "waitscope::writer::",
        "waitscope::calls::wrap",
    ):
        assert sections_of(pattern) == {".text.session"}, pattern
    for pattern in ("waitscope_rows_open$", "waitscope_monitor_tick$"):
        assert sections_of(pattern) == {".text"}, pattern
