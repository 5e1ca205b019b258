"""The sweep as an SVG plot: bytes a second against the payload's size, with a panel for each depth."""

from math import log2, log10

from chart import BETTER, FAINT, GRID, WIDTH, WORSE, picture, text, vertical
from results import Results, Spread
from rows import DEPTHS, describe_size
from tables import count_rounds

TOP, PANEL_WIDTH, PANEL_HEIGHT, MARGIN = 110, 390, 220, 80
LEAST_BYTES, MOST_BYTES = 8, 16 << 20
RATES = ["0.1 MB/s", "1 MB/s", "10 MB/s", "100 MB/s", "1 GB/s", "10 GB/s", "100 GB/s", "1 TB/s"]
COLOURS = {"tpool": BETTER, "socket pool": WORSE, "memcpy": FAINT}


def x_of(size: int) -> float:
    return round(PANEL_WIDTH * log2(size / LEAST_BYTES) / log2(MOST_BYTES / LEAST_BYTES), 1)


def y_of(mb_per_s: float) -> float:
    return round(PANEL_HEIGHT * (1 - log10(max(mb_per_s, 0.1) * 10) / (len(RATES) - 1)), 1)


def line(points: list[tuple[float, float]], colour: str, width: int = 2) -> str:
    path = " ".join(f"{x},{y}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def draw_axes(depth: int) -> list[str]:
    shapes = [text(0, -16, f"{depth:,} in flight", more='font-weight="bold"')]
    for power, label in enumerate(RATES, start=-1):
        y = y_of(10**power)
        shapes += [line([(0, y), (PANEL_WIDTH, y)], GRID, 1), text(-6, y, label, FAINT, 'text-anchor="end"')]
    for size in (8**power for power in range(1, 9)):
        shapes += [
            vertical(x_of(size), 0, PANEL_HEIGHT, GRID),
            text(x_of(size), PANEL_HEIGHT + 12, describe_size(size), FAINT, 'text-anchor="middle"'),
        ]
    return shapes


def draw_curves(results: Results, depth: int) -> list[str]:
    curves: dict[str, list[tuple[float, float]]] = {name: [] for name in COLOURS}
    for row in results["rows"]:
        point = row["point"]
        if point and point["in_flight"] == depth and point["bytes"]:
            spreads: list[Spread | None] = [row["ours"], row["yardstick"], point["memcpy"]]
            for name, spread in zip(COLOURS, spreads):
                curves[name] += [(x_of(point["bytes"]), y_of(spread["median"]))] if spread else []
    return [line(points, COLOURS[name]) for name, points in curves.items()]


def draw_plot(results: Results) -> str:
    note = f"Medians of {count_rounds(results)}, on log scales. {results['machine']['CPU']}."
    title = text(16, 22, "Echo at each size of payload", more='font-size="16" font-weight="bold"')
    shapes = [title, text(16, 44, note, FAINT)]
    for x, (name, colour) in zip(range(16, WIDTH, 120), COLOURS.items()):
        shapes += [line([(x, 66), (x + 20, 66)], colour), text(x + 26, 66, name)]
    for number, depth in enumerate(DEPTHS):
        x, y = MARGIN + number % 2 * (PANEL_WIDTH + MARGIN), TOP + number // 2 * (PANEL_HEIGHT + 60)
        shapes += [f'<g transform="translate({x} {y})">', *draw_axes(depth), *draw_curves(results, depth), "</g>"]
    return picture(TOP + 2 * PANEL_HEIGHT + 90, shapes)
