"""No two source files depend on each other, directly or through others. This needs no server.

A C file depends on another if it names a function or a variable that the other defines, not as `static`.

A Rust file depends on another of its crate if, outside comments and its unit tests, it
- has a path, in a `use` or anywhere else, that starts with `crate`, `super`, `self` or a child module and
  leads to that file. A name that a module only re-exports leads to the file that it comes from; or
- calls a method that the other adds to a type that it does not define, where no other function of the crate
  has that name.

Declaring a module or re-exporting a name is no dependency. Calls through traits, macros and function pointers
are not seen, nor is a call to an added method whose name is not unique. Test code (src/tests, src/loom) is
left out.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest

from tooling.shell import CHECKOUT

Graph = dict[str, set[str]]

WRITER = "src/writer/"
"""One struct's methods are spread over this folder, so a circle that lies wholly within it is allowed."""

TEXT = re.compile(r"""//[^\n]*|/\*.*?\*/|\br#".*?"#|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)


def code_of(path: Path) -> str:
    """A file without its comments, strings and unit tests."""
    code = TEXT.sub(" ", path.read_text())
    return re.sub(r"(?ms)^#\[cfg\((?:all\()?test\b[^\n]*\nmod \w+ \{.*?^\}", "", code)


def c_graph(folder: Path) -> Graph:
    files = {path.name: code_of(path) for path in folder.glob("*.c")}
    function = r"(?m)^(?!static\b)\w[^\n;]*\n(\w+)\("
    variable = r"(?m)^(?!static\b|extern\b|typedef\b)\w[\w \t]*[ \t*]+(\w+)(?: =|;)"
    defined = {
        name: set(re.findall(function, code) + re.findall(variable, code)) for name, code in files.items()
    }
    named = {name: set(re.findall(r"\w+", code)) for name, code in files.items()}
    return {name: {other for other in files if named[name] & defined[other]} for name in files}


def paths_in(code: str) -> Iterator[list[str]]:
    """Each path of two or more parts, with `a::{b, c}` as two."""
    group = re.compile(r"((?:\w+::)+)\{([^{}]*)\}")
    while group.search(code):
        code = group.sub(
            lambda it: ",".join(it[1] + part.strip() for part in it[2].split(",") if part.strip()), code
        )
    return (path.split("::") for path in re.findall(r"\w+(?:::\w+)+", code))


def rust_graph(folder: Path) -> Graph:
    names = {}
    for path in folder.rglob("*.rs"):
        parts = path.relative_to(folder).with_suffix("").parts
        if not {"tests", "loom", "main"} & set(parts):
            names[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = str(path.relative_to(folder))
    reexport = re.compile(r"\bpub(?:\(\w+\))? use [^;]*;")
    files = {module: code_of(folder / name) for module, name in names.items()}
    exported = {
        module: {path[-1]: path for path in paths_in(" ".join(reexport.findall(code)))}
        for module, code in files.items()
    }

    def follow(module: tuple[str, ...], path: list[str]) -> tuple[str, ...] | None:
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in files:
            return None
        for part in path:
            if part in ("crate", "super"):
                module = module[:-1] if part == "super" else ()
            elif (*module, part) in files:
                module = (*module, part)
            elif part in exported[module]:
                return follow(module, exported[module][part])
            elif part != "self":
                is_left_out = re.search(rf"\bmod {part};", files[module])
                return None if is_left_out else module
        return module

    functions = Counter(name for code in files.values() for name in re.findall(r"\bfn (\w+)", code))
    added = {}
    for module, code in files.items():
        for of, block in re.findall(r"(?ms)^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{(.*?)^\}", code):
            if not re.search(rf"\b(struct|enum) {of}\b", code):
                added |= {it: module for it in re.findall(r"\bpub\S* fn (\w+)", block) if functions[it] == 1}

    graph = {}
    for module, code in files.items():
        used = {follow(module, path) for path in paths_in(reexport.sub("", code))}
        used |= {added.get(name) for name in re.findall(r"(?:\.|::)(\w+)(?:\(|::<)", code)}
        graph[names[module]] = {names[it] for it in used if it is not None}
    return graph


def circles(graph: Graph) -> list[set[str]]:
    """Each largest set of files of which every one leads to every other."""
    reached = {name: set(others) for name, others in graph.items()}
    for through in graph:
        for others in reached.values():
            if through in others:
                others |= reached[through]
    found = {frozenset(other for other in reached[name] if name in reached[other]) for name in graph}
    return sorted((set(circle) for circle in found if len(circle) > 1), key=sorted)


@pytest.mark.parametrize("folder", ["src", "cli/src", "postgres/src"])
def test_no_files_depend_on_each_other_in_a_circle(folder):
    graph = (c_graph if folder == "postgres/src" else rust_graph)(CHECKOUT / folder)
    assert sum(map(len, graph.values())) > len(graph)
    found = [{f"{folder}/{name}" for name in circle} for circle in circles(graph)]
    found = [circle for circle in found if not all(name.startswith(WRITER) for name in circle)]
    assert found == []


@pytest.mark.parametrize(
    ("back", "is_circle"),
    [
        ("use super::{a::{self, A}, c};", True),
        ("use crate::Exported;", True),
        ("fn f() { crate::a::g() }", True),
        ("fn f(b: B) { b.added() }", True),
        ('// crate::a::A\nconst T: &str = "crate::a::A";', False),
    ],
)
def test_a_circle_in_rust_is_found_however_it_is_spelled(tmp_path, back, is_circle):
    (tmp_path / "lib.rs").write_text("mod a;\nmod b;\npub use a::Exported;\n")
    (tmp_path / "a.rs").write_text("use crate::b::B;\npub struct A;\nimpl B {\n    pub fn added() {}\n}\n")
    (tmp_path / "b.rs").write_text(f"pub struct B;\n{back}\n")
    assert circles(rust_graph(tmp_path)) == ([{"a.rs", "b.rs"}] if is_circle else [])


def test_a_circle_in_c_is_found_through_a_third_file_and_a_variable(tmp_path):
    (tmp_path / "a.c").write_text("int\t\tflag = 0;\nvoid\na(void)\n{\n\tb();\n}\n")
    (tmp_path / "b.c").write_text("void\nb(void)\n{\n\tc();\n}\n")
    (tmp_path / "c.c").write_text("void\nc(void)\n{\n\tflag = 1;\n}\n")
    assert circles(c_graph(tmp_path)) == [{"a.c", "b.c", "c.c"}]
