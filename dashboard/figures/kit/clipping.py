"""Values beyond an axis's limits: each is drawn at the limit, with an arrow and its number."""

from itertools import groupby

import holoviews as hv
import numpy as np

from dashboard.figures.kit.card import Figure
from dashboard.figures.kit.layers import with_hover
from dashboard.figures.kit.looks import INK
from dashboard.figures.kit.words import number

Limits = tuple[float | None, float | None]
CHARACTER = 0.032  # the share of an axis that one character of a label takes, on a narrow panel
LINE = 0.29  # the share of a row's height that a label takes
MOST_ROOM = 0.6
LEAST_DRAWN = -0.25  # the usual lower limit of an axis of R²
GAP = "\u00a0" * 3  # keeps a label clear of its marker


class Clipping:
    """The marks of a figure with a row for each category, whose x axis has these `limits`."""

    def __init__(self, limits: Limits, *values: np.ndarray) -> None:
        self.low = -np.inf if limits[0] is None else limits[0]
        self.high = np.inf if limits[1] is None else limits[1]
        every = np.concatenate([np.ravel(one) for one in values]).astype(float)
        self._span = float(np.ptp([0, *self.within(every[np.isfinite(every)])])) or 1.0
        beyond = every[(every < self.low) | (every > self.high)]
        characters = max((len(number(value)) + 4 for value in beyond), default=0)
        self._room = self._span * min(MOST_ROOM, CHARACTER * characters)
        self._labels: dict[int, list[tuple[float, float, str]]] = {-1: [], 1: []}

    def within(self, values: np.ndarray) -> np.ndarray:
        return np.clip(values.astype(float), self.low, self.high)

    def inside(self, values: np.ndarray) -> np.ndarray:
        """NaN for those beyond the limits."""
        return np.where(self.within(values) == values, values, np.nan)

    def placed(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Where to draw them. One whose label would cover another stands further out."""
        x = self.within(values)
        for at in np.flatnonzero(np.isfinite(values) & (x != values)):
            side = int(np.sign(values[at] - x[at]))
            near = {place for place, other, _ in self._labels[side] if abs(other - y[at]) < LINE}
            while x[at] in near:
                x[at] += side * self._room
            written = number(values[at])
            text = f"← {written}{GAP}" if side < 0 else f"{GAP}{written} →"
            self._labels[side].append((x[at], y[at], text))
        return x

    def labels(self) -> list[Figure]:
        return [
            _labels(labels, text_align="right" if side < 0 else "left")
            for side, labels in self._labels.items()
            if labels
        ]

    def axis(self) -> dict[str, tuple[float, float]]:
        """The option that makes room for the labels, if there are any."""
        ends = [
            side * (max(side * x for x, *_ in labels) + self._room) if labels else np.nan
            for side, labels in self._labels.items()
        ]
        return {"xlim": (ends[0], ends[1])} if any(self._labels.values()) else {}


def cut_ends(limits: Limits, values: np.ndarray, bounds: list[np.ndarray]) -> list[np.ndarray]:
    """The intervals' ends that lie beyond a limit while their points do not; else NaN."""
    return [
        np.where((side * ends > side * limit) & (side * values <= side * limit), ends, np.nan)
        for side, limit, ends in zip((-1, 1), limits, bounds, strict=False)
        if limit is not None
    ]


def dips(x: np.ndarray, y: np.ndarray, least: float) -> list[tuple[float, float]]:
    """The lowest point of each stretch in which a curve lies below `least`."""
    stretches = (list(at) for below, at in groupby(range(len(y)), lambda i: y[i] < least) if below)
    return [(x[lowest], y[lowest]) for at in stretches for lowest in [min(at, key=y.__getitem__)]]


def dip_labels(points: list[tuple[float, float]], height: float, width: float) -> Figure:
    """Arrows at one `height`, along an axis of this `width`: the deepest, and others that fit."""
    kept: list[tuple[float, float]] = []
    for x, y in sorted(points, key=lambda point: point[1]):
        if all(abs(x - other) > 6 * CHARACTER * width for other, _ in kept):
            kept.append((x, y))
    return _labels([(x, height, f"↓ {number(y)}") for x, y in kept], text_baseline="top")


def _labels(labels: list[tuple[float, float, str]], **placing: str) -> Figure:
    columns = dict(zip(("x", "y", "text"), zip(*labels, strict=True), strict=True))
    element = with_hover(hv.Labels, columns, {})
    return element.opts(text_color=INK, text_font_size="10px", **placing)
