#!/usr/bin/env python3
"""Add the wait event hooks to a PostgreSQL 14 to 18 source tree.

The names are those of the proposal on pgsql-hackers, so an extension built for one loads into the other.
A tree that has the hooks already, or that is not recognised, is left untouched.
"""

import argparse
import re
import sys
from pathlib import Path

MAJOR_VERSIONS = range(14, 19)
HEADER = Path("src/include/utils/wait_event.h")
IMPLEMENTATION = Path("src/backend/utils/activity/wait_event.c")
# src/common is compiled into the backend too, and reports the control file's waits.
SITE_FOLDERS = (Path("src/backend"), Path("src/common"))

# A call is a statement of its own. That tells it from a comment that names the function.
SITE = re.compile(rb"^([ \t]+pgstat_report_wait_(?:start|end))\(", re.MULTILINE)
HEADER_END = re.compile(rb"^#endif\s+/\* WAIT_EVENT_H \*/", re.MULTILINE)
WAIT_WORD = b"uint32 *my_wait_event_info;"

DECLARATIONS = b"""\
/*
 * Hooks around each wait.  They run in critical sections, during error
 * clean-up and in the postmaster, so they must not allocate, lock or raise an
 * error.  The end hook is also called when no wait is in progress, with 0.
 */
typedef void (*wait_event_hook_type) (uint32 wait_event_info);

extern PGDLLIMPORT wait_event_hook_type wait_event_begin_hook;
extern PGDLLIMPORT wait_event_hook_type wait_event_end_hook;

/* 1 while a hook runs, so that a wait inside a hook calls no hook */
extern PGDLLIMPORT int wait_event_hook_depth;

extern void pgstat_call_wait_event_hook(wait_event_hook_type hook,
										uint32 wait_event_info);

static inline void
pgstat_report_wait_start_timed(uint32 wait_event_info)
{
	pgstat_report_wait_start(wait_event_info);
	if (unlikely(wait_event_begin_hook != NULL))
		pgstat_call_wait_event_hook(wait_event_begin_hook, wait_event_info);
}

static inline void
pgstat_report_wait_end_timed(void)
{
	if (unlikely(wait_event_end_hook != NULL))
		pgstat_call_wait_event_hook(wait_event_end_hook,
									*(volatile uint32 *) my_wait_event_info);
	pgstat_report_wait_end();
}

"""

DEFINITIONS = b"""
wait_event_hook_type wait_event_begin_hook = NULL;
wait_event_hook_type wait_event_end_hook = NULL;
int			wait_event_hook_depth = 0;

/*
 * Kept out of line, so that a wait site grows by only a test and a branch.
 */
pg_noinline void
pgstat_call_wait_event_hook(wait_event_hook_type hook, uint32 wait_event_info)
{
	if (wait_event_hook_depth != 0)
		return;

	wait_event_hook_depth = 1;
	hook(wait_event_info);
	wait_event_hook_depth = 0;
}
"""


class UnrecognisedTreeError(Exception):
    """The folder is not a source tree that this tool knows how to change."""


def read(tree: Path, name: Path) -> bytes:
    try:
        return (tree / name).read_bytes()
    except OSError as error:
        raise UnrecognisedTreeError(f"cannot read {name} ({error.strerror})") from error


def check_version(tree: Path) -> None:
    found = re.search(rb"^AC_INIT\(\[PostgreSQL\], \[(\d+)", read(tree, Path("configure.ac")), re.MULTILINE)
    if not found:
        raise UnrecognisedTreeError("configure.ac names no PostgreSQL version")
    if int(found[1]) not in MAJOR_VERSIONS:
        raise UnrecognisedTreeError(f"it is PostgreSQL {int(found[1])}")


def plan(tree: Path) -> dict[Path, bytes]:
    """Return the new text of each file that must change, in the order to write them.

    The header comes last and marks the tree as done, so an interrupted run can be repeated.
    """
    check_version(tree)
    header = read(tree, HEADER)
    if b"wait_event_begin_hook" in header:
        return {}
    if WAIT_WORD not in header or len(HEADER_END.findall(header)) != 1:
        raise UnrecognisedTreeError(f"{HEADER} is not as released")
    implementation = read(tree, IMPLEMENTATION)

    changes = {}
    reports_waits = False
    for folder in SITE_FOLDERS:
        for path in sorted((tree / folder).rglob("*.c")):
            name = path.relative_to(tree)
            text, sites = SITE.subn(rb"\1_timed(", read(tree, name))
            reports_waits |= b"pgstat_report_wait_start_timed(" in text
            if sites:
                changes[name] = text
    if not reports_waits:
        raise UnrecognisedTreeError("no file under src/backend reports a wait")

    if DEFINITIONS not in implementation:
        changes[IMPLEMENTATION] = changes.get(IMPLEMENTATION, implementation) + DEFINITIONS
    changes[HEADER] = HEADER_END.sub(lambda end: DECLARATIONS + end[0], header)
    return changes


def replace(path: Path, text: bytes) -> None:
    """Write a file whole or not at all."""
    draft = path.with_name(path.name + ".new")
    draft.write_bytes(text)
    draft.chmod(path.stat().st_mode)
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("tree", nargs="?", type=Path, help="the top folder of the source tree")
    action.add_argument("--show", action="store_true", help="print the C that is added, and change nothing")
    arguments = parser.parse_args()
    if arguments.show:
        sys.stdout.buffer.write(DECLARATIONS + DEFINITIONS)
        return

    tree = arguments.tree
    try:
        changes = plan(tree)
        for name, text in changes.items():
            replace(tree / name, text)
    except UnrecognisedTreeError as reason:
        sys.exit(
            f"add_hooks: left {tree} untouched: {reason}. "
            "Give the top folder of a PostgreSQL 14 to 18 source tree."
        )
    except OSError as error:
        sys.exit(f"add_hooks: cannot write {error.filename}: {error.strerror}. Mend that and run this again.")
    print(
        f"Added the hooks to {tree}: {len(changes)} files." if changes else f"{tree} has the hooks already."
    )


if __name__ == "__main__":
    main()
