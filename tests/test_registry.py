"""The SQL objects and the manual agree with what the library declares of each view."""

import ctypes
import itertools
import re
from ctypes import c_char, c_char_p, c_size_t, c_uint32

import pytest

from harness import CHECKOUT

pytestmark = pytest.mark.one_server

AUDIENCE = [("audience", c_uint32), ("role_column", c_size_t)]


class View(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("name", c_char * 64), *AUDIENCE]


class Column(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("name", c_char * 64), ("type", c_char_p), ("unit", c_char_p), *AUDIENCE]


def described(kind, describe, *arguments, first):
    for number in itertools.count(first):
        description = kind(size=ctypes.sizeof(kind))
        if describe(*arguments, c_size_t(number), ctypes.byref(description)) != 0:
            return
        yield description


@pytest.fixture(scope="module")
def module_cluster(make_module_cluster):
    return make_module_cluster()


@pytest.fixture(scope="module")
def views(module_cluster):
    """The columns of each view, by its name in SQL."""
    library = ctypes.CDLL(str(module_cluster.server.product.library))
    found = {
        f"waitscope_{view.name.decode()}": list(
            described(Column, library.waitscope_view_describe_column, number, first=0)
        )
        for number, view in enumerate(described(View, library.waitscope_view_describe, first=1), 1)
    }
    assert len(found) == (CHECKOUT / "include/waitscope.h").read_text().count("#define WAITSCOPE_VIEW_")
    return found


def test_each_sql_object_has_the_declared_columns_and_types(views, cluster):
    for name, columns in views.items():
        required = cluster.column("SELECT pronargs - pronargdefaults FROM pg_proc WHERE proname = %s", name)
        place = f"{name}({', '.join(['NULL'] * required[0])})" if required else name
        given = cluster.observer.connection.execute(f"SELECT * FROM {place}").description
        declared = [(column.name.decode(), column.type.decode()) for column in columns]
        assert [(column.name, column.type_display) for column in given] == declared, name


def test_the_manual_lists_exactly_the_declared_columns(views):
    page = "".join(
        (CHECKOUT / "docs" / name).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        for name, heading in [("sql.md", "Views"), ("windows.md", "Functions")]
    )
    covered = []
    for section in page.split("\n### ")[1:]:
        for table in re.findall(r"(?:^\|.*\n)+", section, re.M):
            heading, _, *cells = (line.split("|")[1] for line in table.splitlines())
            # A table that does not name its view is of all those in its section's title.
            names = re.findall(r"waitscope_\w+", heading if "`" in heading else section.splitlines()[0])
            declared = {column.name.decode() for name in names for column in views[name]}
            assert sorted(re.findall(r"`(\w+)`", "".join(cells))) == sorted(declared), names
            covered += names
    assert sorted(covered) == sorted(views)


def test_a_name_ends_in_a_unit_exactly_when_it_is_declared_in_it(views):
    for column in itertools.chain(*views.values()):
        for suffix, unit in [(b"_ms", b"ms"), (b"_bytes", b"bytes"), (b"_seconds", b"s")]:
            assert column.name.endswith(suffix) == (column.unit == unit), column.name
