"""Series that differ on screen by colour alone get a marker or a hatching in print."""

from collections import Counter
from dataclasses import dataclass
from itertools import cycle

from dashboard.figures.kit.looks import ARM_LOOKS
from dashboard.figures.kit.screen import LegendEntry

SPARE_MARKERS = (
    *("circle", "square", "triangle", "diamond", "inverted_triangle", "star"),
    *("plus", "left", "right", "saltire"),
)
HATCHES = (None, "//////", "......", "\\\\\\\\\\\\", "xxxxxx")


@dataclass(frozen=True)
class Cue:
    """`phase`, from 0 to 1, staggers the markers of curves that run together."""

    marker: str | None = None
    hatch: str | None = None
    phase: float = 0.0


def shape_of(entry: LegendEntry, cue: Cue) -> tuple[object, ...]:
    """All that tells an entry apart without colour."""
    return cue.marker or entry.marker, entry.hollow, entry.dash, entry.area is None, cue.hatch


def cues_for(legend: dict[str, LegendEntry], rules: set[str]) -> dict[str, Cue]:
    """A cue for each entry. Those named in `rules` are straight lines, and take no marker."""
    series = {name: entry for name, entry in legend.items() if name not in rules}
    counts = Counter(shape_of(entry, Cue()) for entry in series.values())
    arms = {look.color: look.marker for look in ARM_LOOKS.values()}
    used = {entry.marker or arms.get(entry.color) for entry in series.values()}
    spare = cycle([marker for marker in SPARE_MARKERS if marker not in used] or [None])
    cues, hatches, seen = dict.fromkeys(legend, Cue()), cycle(HATCHES), set()
    for at, (name, entry) in enumerate(series.items()):
        if counts[shape := shape_of(entry, Cue())] == 1:
            continue
        if entry.marker:
            cues[name] = Cue(next(spare) if shape in seen else None)
        elif entry.dash:
            cues[name] = Cue(arms.get(entry.color) or next(spare), phase=(at + 0.5) / len(series))
        else:
            cues[name] = Cue(hatch=next(hatches))
        seen.add(shape)
    return cues
