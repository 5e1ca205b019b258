"""Results as an SVG chart: a bar for each row that has a yardstick, rightwards where tpool is the better."""

from html import escape
from math import log

from results import Results, RowResult
from rows import more_is_better
from tables import count_rounds, grouped, three_digits

WIDTH, LINE, TOP = 980, 22, 92
YARDSTICK_X, PLOT_LEFT, PLOT_RIGHT = 375, 520, 860
WORST, BEST = 1 / 16, 256  # wide enough for every must and aim
INK, FAINT, GRID, BETTER, WORSE, MISSED = "#1f2328", "#59636e", "#d8dee4", "#5b9bd5", "#f0a04b", "#cf222e"


def x_of(advantage: float) -> float:
    share = log(min(max(advantage, WORST), BEST) / WORST) / log(BEST / WORST)
    return round(PLOT_LEFT + share * (PLOT_RIGHT - PLOT_LEFT), 1)


def text(x: float, y: float, words: str, colour: str = INK, more: str = "") -> str:
    return f'<text x="{x}" y="{y + 4}" fill="{colour}" {more}>{escape(words)}</text>'


def picture(height: float, shapes: list[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def vertical(x: float, top: float, bottom: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def bar(left: float, right: float, y: float, colour: str) -> str:
    return f'<rect x="{left}" y="{y - 6}" width="{max(right - left, 1):.1f}" height="12" fill="{colour}"/>'


def must_mark(x: float, y: float) -> str:
    return vertical(x, y - 9, y + 9, INK, 2)


def aim_mark(x: float, y: float) -> str:
    return f'<circle cx="{x}" cy="{y}" r="3.5" fill="white" stroke="{INK}" stroke-width="1.5"/>'


def draw_row(row: RowResult, ratio: float, y: float) -> list[str]:
    power = 1 if more_is_better(row["unit"]) else -1
    advantage = ratio**power
    wins, is_missed = advantage >= 1, row["verdict"] == "MISSED"
    left, right = sorted([x_of(1), x_of(advantage)])
    label = f"{three_digits(advantage)}× better" if wins else f"{three_digits(1 / advantage)}× worse"
    shapes = [
        text(16, y, row["title"]),
        text(YARDSTICK_X, y, row["yardstick_name"] or "", FAINT),
        bar(left, right, y, MISSED if is_missed else BETTER if wins else WORSE),
        text(WIDTH - 16, y, label, MISSED if is_missed else INK, 'text-anchor="end"'),
    ]
    if advantage > BEST:
        shapes.append(f'<path d="M{right} {y - 6}l8 6l-8 6z" fill="{BETTER}"/>')
    return shapes + [
        mark(x_of(target**power), y)
        for mark, target in ((must_mark, row["must"]), (aim_mark, row["aim"]))
        if target
    ]


def draw_heading(results: Results) -> list[str]:
    note = f"Medians of {count_rounds(results)}, on a log scale. {results['machine']['CPU']}."
    y = 66
    return [
        text(
            16,
            22,
            "tpool against each yardstick" + (" (a quick run)" if results["quick"] else ""),
            more='font-size="16" font-weight="bold"',
        ),
        text(16, 44, note, FAINT),
        bar(16, 36, y, BETTER),
        text(42, y, "better"),
        bar(96, 116, y, WORSE),
        text(122, y, "worse"),
        bar(176, 196, y, MISSED),
        text(202, y, "must missed"),
        must_mark(300, y),
        text(308, y, "must"),
        aim_mark(360, y),
        text(370, y, "aim"),
    ]


def draw_axis(bottom: float) -> list[str]:
    shapes = []
    for power in range(round(log(WORST, 2)), round(log(BEST, 2)) + 1, 2):
        x, label = x_of(2**power), f"{2**power}×" if power >= 0 else f"1/{2**-power}"
        shapes += [
            vertical(x, TOP, bottom, GRID if power else FAINT),
            *(text(x, y, label, FAINT, 'text-anchor="middle"') for y in (TOP - 10, bottom + 12)),
        ]
    return shapes


def draw_chart(results: Results) -> str:
    shapes, y = [], TOP + 8
    for group, rows in grouped([row for row in results["rows"] if row["ratio"] and not row["point"]]):
        shapes.append(text(16, y, group, more='font-weight="bold"'))
        for row in rows:
            y += LINE
            shapes += draw_row(row, row["ratio"] or 1, y)
        y += LINE + 8
    return picture(y + 14, [*draw_heading(results), *draw_axis(y - 16), *shapes])
