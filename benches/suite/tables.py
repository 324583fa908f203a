"""Results as Markdown tables, and their places in the manual."""

from dataclasses import dataclass, field
from pathlib import Path

from tooling.shell import ToolError


@dataclass
class Table:
    marker: str
    """In the manual, the table stands between `<!-- MARKER -->` and `<!-- /MARKER -->`."""
    title: str
    headings: list[str]
    rows: list[list[str]] = field(default_factory=list)

    def add(self, *cells: str) -> None:
        self.rows.append([*cells, *[""] * (len(self.headings) - len(cells))])

    def markdown(self) -> str:
        widths = [max(3, *map(len, column)) for column in zip(self.headings, *self.rows, strict=True)]
        lines = [self.headings, ["-" * width for width in widths], *self.rows]
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def write_into(page: Path, table: Table) -> None:
    opening, closing = f"<!-- {table.marker} -->", f"<!-- /{table.marker} -->"
    before, _, rest = page.read_text().partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise ToolError(f"{page} has no place for a table. Add the lines {opening} and {closing} to it.")
    page.write_text(f"{before}{opening}\n{table.markdown()}\n{closing}{after}")
