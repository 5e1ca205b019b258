"""A run's results, in the shape that the JSON has, and how they follow from the rounds."""

from statistics import median
from typing import Literal, TypedDict

from rig import Figures
from rows import Figure, Row, more_is_better

Verdict = Literal["aim met", "must met", "MISSED", "below aim", "no target", "skipped"]
Rounds = dict[str, list[Figures]]  # by probe


class Spread(TypedDict):
    median: float
    min: float
    max: float
    rounds: list[float]


class PointResult(TypedDict):
    bytes: int  # or 0, for the mix
    in_flight: int
    memcpy: Spread | None


class RowResult(TypedDict):
    name: str
    group: str
    title: str
    unit: str
    ours: Spread | None
    yardstick_name: str | None
    yardstick: Spread | None
    ratio: float | None
    must: float | None
    aim: float | None
    verdict: Verdict
    point: PointResult | None  # of a row of the sweep


class Results(TypedDict):
    machine: dict[str, str]
    rounds: int
    quick: bool
    rows: list[RowResult]
    unavailable: dict[str, str]  # by probe, the reason
    failed: dict[str, str]


def spread_of(figure: Figure | None, rounds: Rounds) -> Spread | None:
    values = [one[figure.key] for one in rounds.get(figure.probe, []) if figure.key in one] if figure else []
    return Spread(median=median(values), min=min(values), max=max(values), rounds=values) if values else None


def judge(row: Row, value: float | None) -> Verdict:
    if value is None:
        return "skipped"

    def meets(target: float) -> bool:
        return value >= target if more_is_better(row.unit) else value <= target

    if row.aim is not None and meets(row.aim):
        return "aim met"
    if row.must is not None:
        return "must met" if meets(row.must) else "MISSED"
    return "no target" if row.aim is None else "below aim"


def point_of(row: Row, rounds: Rounds) -> PointResult | None:
    if not row.point:
        return None
    memcpy = spread_of(Figure(row.ours.probe, "memcpy.mb_per_s"), rounds)
    return PointResult(bytes=row.point.bytes, in_flight=row.point.in_flight, memcpy=memcpy)


def result_of(group: str, row: Row, rounds: Rounds) -> RowResult:
    ours, yardstick = spread_of(row.ours, rounds), spread_of(row.yardstick, rounds)
    ratio = ours["median"] / yardstick["median"] if ours and yardstick else None
    return RowResult(
        name=row.name,
        group=group,
        title=row.title,
        unit=row.unit,
        ours=ours,
        yardstick_name=row.yardstick.label if row.yardstick else None,
        yardstick=yardstick,
        ratio=ratio,
        must=row.must,
        aim=row.aim,
        verdict=judge(row, ours["median"] if ours and not row.yardstick else ratio),
        point=point_of(row, rounds),
    )
