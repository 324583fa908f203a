"""Results as Markdown tables, and their places in the manual."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tooling.shell import ToolError

HEADLINES = "headlines"
"""Several parts write rows of this table. Each replaces the row with the same first cell."""


@dataclass
class Table:
    marker: str | None
    """The manual has it between `<!-- MARKER -->` and `<!-- /MARKER -->`. With None it only prints."""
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


def within(low: float, high: float, limit: float) -> str:
    """The verdict on a figure whose noise reaches from `low` to `high`."""
    return "tie" if low <= limit < high else verdict(high <= limit)


def worst(verdicts: Iterable[str]) -> str:
    return min(verdicts, key=[verdict(False), "tie", verdict(True)].index)


def write_into(page: Path, table: Table, source: str = "") -> None:
    """`source` goes under the table, and says which run it is from."""
    opening, closing = f"<!-- {table.marker} -->", f"<!-- /{table.marker} -->"
    before, _, rest = page.read_text().partition(opening)
    earlier, found, after = rest.partition(closing)
    if not found:
        raise ToolError(f"{page} has no place for a table. Add the lines {opening} and {closing} to it.")
    if table.marker == HEADLINES:
        rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in earlier.strip().splitlines()[2:]]
        table = replace(table, rows=list({row[0]: row for row in rows + table.rows}.values()))
    note = f"\n{source}\n" if source else ""
    page.write_text(f"{before}{opening}\n{table.markdown()}\n{note}{closing}{after}")
