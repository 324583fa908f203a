"""What programs, databases and files rely on may be added to, and never changed. abi/ has the record."""

import re

import pytest

import freeze
from harness import CHECKOUT


@pytest.mark.parametrize("part", freeze.PARTS)
def test_the_surface_changes_only_by_addition(part, product):
    frozen, now = freeze.frozen(part), freeze.PARTS[part](product.library)
    assert frozen
    assert [fact for fact in frozen if fact not in now] == []


def test_the_library_exports_what_the_header_declares_and_nothing_else(product):
    declared = [line for line in freeze.prototypes() if not line.startswith("typedef")]
    names = {re.findall(r"(waitscope_\w+)(?:\(|$)", line)[0] for line in declared}
    assert set(freeze.symbols(product.library)) == names | {"soname: [libwaitscope.so.1]"}


def test_a_segment_of_the_first_release_still_gives_the_same_rows(product):
    frozen, now = freeze.frozen_rows(), freeze.rows_of_frozen_segment(product.library)
    assert {row["view"] for row in frozen} == {*freeze.VIEWS, *freeze.VIEWS_OF_A_RING}
    assert len(now) == len(frozen)
    for row, expected in zip(now, frozen, strict=True):
        assert {column: row[column] for column in expected} == expected


def test_every_function_that_takes_a_handle_is_tried_with_bad_ones():
    takers = re.findall(r"(waitscope_\w+)\(struct waitscope_\w+ \*[,)]", "\n".join(freeze.prototypes()))
    tried = re.findall(r"REFUSED\((waitscope_\w+)\(", (CHECKOUT / "ctests/arguments.c").read_text())
    assert sorted(tried) == sorted(takers)
