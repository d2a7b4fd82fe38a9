"""A comparison's table as a LaTeX `tabular`, which needs only the booktabs package."""

import re
from collections.abc import Sequence

from foodtail.cli.compare.table import Table, format_cells, format_single_line, list_notes

ESCAPES = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "{}$&#%_"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
        "Δ": r"$\Delta$",
        "†": r"$^\dagger$",
    }
)


def format_latex(table: Table) -> str:
    """Return the `tabular`, preceded by its notes as comments, from which to write a caption."""
    header, *rows = format_cells(table)
    notes = [
        r"Needs \usepackage{booktabs}. Accuracies are in percent: mean ± standard deviation.",
        *list_notes(table),
    ]
    lines = [
        *(f"% {format_single_line(note)}" for note in notes),
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
        _format_row(header),
        r"\midrule",
        *map(_format_row, rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "".join(f"{line}\n" for line in lines)


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text` literally, on one line."""
    parts = re.split(r"(?<=-)(?=-)", format_single_line(text))  # `--` is a ligature
    source = "{}".join(part.translate(ESCAPES) for part in parts)
    # At the start of a row, these would be an argument of the preceding \\ or \midrule.
    return f"{{}}{source}" if source.startswith(("[", "*")) else source


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(map(escape_latex, cells)) + r" \\"
