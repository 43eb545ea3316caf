"""The sizes and the matplotlib settings of print. Lengths are in points."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style

from dashboard.figures.kit.looks import FAINT, INK, MUTED
from data import Refusal

TEXT_WIDTH = 5.5 * 72
MOST_HEIGHT = 8 * 72  # leaves a caption room on a page of 9 inches
WIDTHS = {"half": 0.5, "three-quarter": 0.75, "full": 1.0}
POINTS_PER_PIXEL = 0.47

PAPER_STYLE = {
    "font.family": "DejaVu Sans",
    "font.size": 7,
    "axes.titlesize": 8,
    "axes.labelsize": 7.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.4,
    "hatch.linewidth": 0.4,
    "savefig.dpi": 300,
    **{
        f"{axis}tick.{name}": value
        for axis in "xy"
        for name, value in {
            "color": MUTED,
            "labelcolor": INK,
            "major.size": 2,
            "major.width": 0.5,
            "major.pad": 2,
        }.items()
    },
}
# No style may change these: they keep the size exact, text literal and files repeatable.
_FIXED = {
    "pdf.fonttype": 42,
    "pdf.use14corefonts": False,
    "svg.hashsalt": "eps",
    "svg.image_inline": True,
    "text.usetex": False,
    "text.parse_math": False,
    "text.hinting": "no_hinting",
    "savefig.bbox": "standard",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}
_lock = threading.RLock()  # matplotlib's settings are the whole process's

Style = dict[str, Any]


@contextmanager
def printing(style: Style) -> Iterator[None]:
    """Our settings and then `style`, whatever the user's matplotlibrc says."""
    with _lock, matplotlib.style.context(["default", PAPER_STYLE, style, _FIXED]):
        yield


def read_style(path: Path | str | None) -> Style:
    """matplotlib only logs a line that it cannot use. Here that is a refusal."""
    if path is None:
        return {}
    log, faults = logging.getLogger("matplotlib"), BufferingHandler(capacity=1000)
    faults.setLevel(logging.WARNING)
    log.addHandler(faults)
    try:
        style = mpl.rc_params_from_file(Path(path).resolve(), use_default_template=False)
    except (OSError, ValueError) as error:
        raise Refusal(f"The style {path} cannot be read ({error}). Give a UTF-8 file.") from None
    finally:
        log.removeHandler(faults)
    if faults.buffer:
        fault = faults.buffer[0].getMessage().strip().splitlines()[0]
        raise Refusal(f"{fault}. Correct that line of the style.")
    return dict(style)
