"""Results as text: a table for the terminal, and Markdown for the manual."""

from itertools import groupby
from math import floor, log10

from results import Results, RowResult, Spread
from rows import DEPTHS, describe_size, more_is_better

HEADINGS = ["Row", "Measure", "tpool", "Yardstick", "Its figure", "Ratio", "Must", "Aim", "Verdict"]
BEGIN_MARK, END_MARK = "<!-- figures: begin -->", "<!-- figures: end -->"


def count_rounds(results: Results) -> str:
    return "1 round" if results["rounds"] == 1 else f"{results['rounds']} rounds"


def three_digits(value: float) -> str:
    if value == 0:
        return "0"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(2 - floor(log10(rounded)), 0)}f}"


def scale_for(value: float, unit: str) -> tuple[float, str]:
    if unit == "ns":
        return (1e6, "ms") if value >= 1e6 else (1e3, "µs") if value >= 1e3 else (1, unit)
    return (1e6, f"M {unit}") if value >= 1e6 else (1, unit)


def describe_spread(spread: Spread | None, unit: str) -> str:
    if not spread:
        return "-"
    divisor, unit = scale_for(spread["median"], unit)
    middle, low, high = (
        three_digits(value / divisor) for value in (spread["median"], spread["min"], spread["max"])
    )
    return f"{middle} {unit} ({low}–{high})" if low != high else f"{middle.removesuffix('.00')} {unit}"


def describe_target(row: RowResult, target: float | None) -> str:
    if target is None:
        return "-"
    bound = "≥" if more_is_better(row["unit"]) else "≤"
    if row["yardstick_name"]:
        return f"{bound} {target:g}×"
    scale, unit = scale_for(target, row["unit"])
    return f"{bound} {target / scale:g} {unit}"


def cells_of(row: RowResult) -> list[str]:
    return [
        row["name"],
        row["title"],
        describe_spread(row["ours"], row["unit"]),
        row["yardstick_name"] or "-",
        describe_spread(row["yardstick"], row["unit"]),
        "-" if row["ratio"] is None else f"{three_digits(row['ratio'])}×",
        describe_target(row, row["must"]),
        describe_target(row, row["aim"]),
        row["verdict"],
    ]


def grouped(rows: list[RowResult]) -> list[tuple[str, list[RowResult]]]:
    return [(group.capitalize(), list(members)) for group, members in groupby(rows, lambda row: row["group"])]


def summary(results: Results) -> list[str]:
    judged = [row for row in results["rows"] if row["must"] is not None and row["verdict"] != "skipped"]
    missed = [row["name"] for row in judged if row["verdict"] == "MISSED"]
    lines = [f"Medians of {count_rounds(results)}, with the lowest and highest in brackets."]
    if judged:
        lines.append(f"Musts met: {len(judged) - len(missed)} of {len(judged)}.")
    if missed:
        lines.append(f"Missed: {', '.join(missed)}.")
    if results["quick"]:
        lines.append("This was a quick run, at a twentieth of the sizes named. Its figures mean little.")
    lines += [f"Not measured: {probe}, since {reason}." for probe, reason in results["unavailable"].items()]
    return lines + [f"FAILED: {probe}: {reason}" for probe, reason in results["failed"].items()]


def terminal_table(results: Results) -> str:
    """Without the titles, to fit a screen. `--list` gives those."""
    table = [[cells[0], *cells[2:]] for cells in [HEADINGS, *map(cells_of, results["rows"])]]
    widths = [max(map(len, column)) for column in zip(*table)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(cells, widths)).rstrip() for cells in table]
    machine = [f"{name}: {value}" for name, value in results["machine"].items()]
    return "\n".join([*machine, "", *lines, "", *summary(results)])


def markdown_table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |" for cells in [headings, *rows]
    ]
    return "\n".join([lines[0], "|" + "---|" * len(headings), *lines[1:]])


def sweep_table(rows: list[RowResult]) -> str:
    cells: dict[int, dict[int, str]] = {}
    for row in rows:
        if row["point"] and row["ours"] and row["ratio"]:
            cell = f"{three_digits(row['ours']['median'])} ({three_digits(row['ratio'])}×)"
            missed = " MISSED" if row["verdict"] == "MISSED" else ""
            cells.setdefault(row["point"]["bytes"], {})[row["point"]["in_flight"]] = cell + missed
    return markdown_table(
        ["Payload", *(f"{depth:,} in flight" for depth in DEPTHS)],
        [[describe_size(size), *(line.get(depth, "-") for depth in DEPTHS)] for size, line in cells.items()],
    )


def describe_sweep(rows: list[RowResult], plot_name: str) -> list[str]:
    must, aim = (describe_target(rows[0], target) for target in (rows[0]["must"], rows[0]["aim"]))
    at_aim = sum(row["verdict"] == "aim met" for row in rows)
    return [
        f"![Bytes a second at each size and depth]({plot_name})",
        f"MB/s, and the ratio to the socket pool. The must is {must} and the aim {aim}, which {at_aim} of the "
        f"{len(rows)} points meet.",
        sweep_table(rows),
    ]


def markdown(results: Results, chart_name: str, plot_name: str) -> str:
    parts = [f"![Each row against its yardstick]({chart_name})", "\n".join(summary(results))]
    for group, rows in grouped(results["rows"]):
        parts.append(f"### {group}")
        if rows[0]["point"]:
            parts += describe_sweep(rows, plot_name)
        else:
            parts.append(markdown_table(HEADINGS, [cells_of(row) for row in rows]))
    machine = [[name, value] for name, value in results["machine"].items()]
    return "\n\n".join([*parts, "### Machine", markdown_table(["Part", "Value"], machine)])


def with_figures(page: str, figures: str) -> str:
    before, begin, rest = page.partition(BEGIN_MARK)
    _, end, after = rest.partition(END_MARK)
    if not end:
        raise ValueError(f"the page lacks {BEGIN_MARK} and then {END_MARK}")
    return f"{before}{begin}\n\n{figures}\n\n{end}{after}"
