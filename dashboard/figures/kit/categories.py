"""Forms with a row for each category: points with intervals, bars and heat maps.

Rows run down the page, so that long names and 50 traits stay legible. An entry of `arm` is shown
by its plain name; for other names, relabel the coordinate first. `by`, `look`, `looks` and `hover`
are as in `curves`. Of more than 60 rows, the 20 highest and 20 lowest are drawn, and all exported.
"""

from collections.abc import Mapping
from typing import Any

import holoviews as hv
import numpy as np
import xarray as xr

from dashboard.figures.kit import values as plotted
from dashboard.figures.kit.card import Figure
from dashboard.figures.kit.clipping import Clipping, Limits, cut_ends
from dashboard.figures.kit.curves import Looks, own_look
from dashboard.figures.kit.layers import (
    Hover,
    clickable,
    described,
    flat,
    marker_style,
    names_along,
    overlaid,
    series,
    with_hover,
)
from dashboard.figures.kit.looks import (
    ARM_DIMS,
    DIVERGING,
    INK,
    MUTED,
    PAPER,
    SEQUENTIAL,
    Look,
    series_look,
)
from dashboard.figures.kit.targets import COLUMN_OPENS
from dashboard.figures.kit.words import fixed, literal, number, span

MOST_NAME_CHARACTERS = 32
MOST_ANNOTATED_COLUMNS = 12
MOST_ROWS = 60
EXTREME_ROWS = 20


@plotted.holds(plotted.of_rows)
def dots(
    values: xr.DataArray,
    label: str,
    *,
    by: str | None = None,
    interval: xr.DataArray | None = None,
    folds: xr.DataArray | None = None,
    marks: Mapping[Look, xr.DataArray] | None = None,
    look: Look | None = None,
    looks: Looks = None,
    hover: Hover | None = None,
    limits: Limits = (None, None),
) -> Figure:
    """A point for each entry of `values`, which has one dimension beside `by`.

    `interval` has a dimension `bound`. `folds` has any one further dimension (folds, seeds, bags),
    drawn as small points. `marks` are references in each row, such as {CEILING: ceiling}. Whatever
    lies beyond `limits` is drawn at the limit, with an arrow and its number.
    Rows of arms take their arms' colours, unless a look has a colour of its own: with `by`, give
    `looks` the colour "" and tell the series apart by `hollow`.
    """
    (along,) = (dim for dim in values.dims if dim != by)
    values, ylabel = _extremes(values, along)
    interval = None if interval is None else _along(interval, values)
    default = Look("", "") if along in ARM_DIMS else own_look(values)
    each = series(values, by, looks, look or default)
    rows = xr.DataArray(np.arange(values.sizes[along], dtype=float), dims=[along])
    offsets = (np.arange(len(each)) - (len(each) - 1) / 2) * min(0.3, 0.75 / len(each))
    place = rows + xr.DataArray(offsets, dims=by) if by else rows
    styles = [_row_styles(own, values[along]) for own, _ in each]
    color = xr.DataArray([style["line_color"] for style in styles], dims=(by or "one", along))
    color = color if by else color[0]

    references = {
        own: _along(xr.broadcast(reference, values[along])[0], values)
        for own, reference in (marks or {}).items()
    }
    bounds = [] if interval is None else [flat(interval.isel(bound=end), values) for end in (0, 1)]
    cut = cut_ends(limits, flat(values, values), bounds)
    clipping = Clipping(limits, values.values, *cut, *(one.values for one in references.values()))
    across = [
        clipping.placed(of(values).values, rows.values + offset)
        for (_, of), offset in zip(each, offsets, strict=True)
    ]

    def heights(of: xr.DataArray) -> np.ndarray:
        return flat(place if by in of.dims else rows, of)

    layers = []
    if interval is not None:
        (low, high), y = map(clipping.within, bounds), flat(place, values)
        for beyond in cut:
            clipping.placed(beyond, y)
        ends = {("x", label): low, "y": y, "x1": high, "y1": y, "color": flat(color, values)}
        layers.append(with_hover(hv.Segments, ends, {}).opts(color="color", line_width=2))
    if folds is not None:
        points = _along(folds, values)
        small = {("x", label): clipping.inside(flat(points, points)), "y": heights(points)}
        small["color"] = flat(color, points)
        layers.append(with_hover(hv.Scatter, small, {}).opts(color="color", size=4, alpha=0.4))
    for own, points in references.items():
        if points.notnull().any():
            y = heights(points)
            at = {("x", label): clipping.placed(flat(points, points), y), "y": y}
            mark = with_hover(hv.Scatter, at, described(points, {own.name: points}), own.name)
            upright = 90 if own.marker == "dash" else 0
            layers.append(mark.opts(**marker_style(own, 9), angle=upright))
    for (own, of), style, x, offset in zip(each, styles, across, offsets, strict=True):
        one = of(values)
        tips = described(one, {name: of(column) for name, column in (hover or {}).items()})
        tips |= {"Series": [own.name] * one.size} if own.name else {}
        tips[label] = one.values
        if interval is not None:
            bounds = [flat(of(interval).isel(bound=end), one) for end in (0, 1)]
            tips["Interval"] = [span(pair, 3) for pair in zip(*bounds, strict=True)]
        data = {("x", label): x, "y": rows.values + offset}
        varied = {} if own.color else style
        points = with_hover(
            hv.Scatter, data | {f"own_{k}": v for k, v in varied.items()}, tips, own.name
        )
        layers.append(points.opts(**marker_style(own, 10) | {k: f"own_{k}" for k in varied}))
    axes = _rows(names_along(values, along), 22 + 12 * len(each)) | clipping.axis()
    return overlaid([*layers, *clipping.labels()], label, ylabel, padding=(0.05, 0), **axes)


def _extremes(values: xr.DataArray, along: Any) -> tuple[xr.DataArray, str]:
    """The rows to draw, and what to say of them where they are not all."""
    count = values.sizes[along]
    if count <= MOST_ROWS or along not in values.indexes:
        return values, ""
    means = values.transpose(along, ...).values.reshape(count, -1).astype(float)
    order = np.argsort(-np.ma.masked_invalid(means).mean(axis=1).filled(np.nan), kind="stable")
    known = max(2 * EXTREME_ROWS, int(np.isfinite(means).any(axis=1).sum()))
    kept = np.r_[order[:EXTREME_ROWS], order[known - EXTREME_ROWS : known]]
    return values.isel({along: kept}), f"The {EXTREME_ROWS} highest and lowest of {count:,}"


def _along(array: xr.DataArray, values: xr.DataArray) -> xr.DataArray:
    """`array` on the labels of `values`, in their order."""
    shared = [
        dim
        for dim, index in values.indexes.items()
        if dim in array.indexes and not index.equals(array.indexes[dim])
    ]
    return array.reindex({dim: values[dim] for dim in shared})


def _row_styles(look: Look, rows: xr.DataArray) -> dict[str, list[Any]]:
    """Each marker option, for each row. A look with no colour takes each row's own."""
    owns = [
        look if look.color else series_look(str(rows.name), key, at).named("", hollow=look.hollow)
        for at, key in enumerate(rows.values)
    ]
    styles = [marker_style(own, 10) for own in owns]
    return {option: [style[option] for style in styles] for option in marker_style(look, 10)}


def _rows(names: list[str], row_height: int, below: int = 50) -> dict[str, Any]:
    """The options of an axis with a row for each name, the first on top."""
    height = row_height if len(names) <= 12 else max(18, round(0.65 * row_height))
    return {
        "yticks": [(at, literal(name, MOST_NAME_CHARACTERS)) for at, name in enumerate(names)],
        "ylim": (-0.5, len(names) - 0.5),
        "invert_yaxis": True,
        "height": below + max(height * len(names), min(200, 64 * len(names))),
    }


@plotted.holds(plotted.of_rows)
def bars(
    values: xr.DataArray,
    label: str,
    *,
    by: str | None = None,
    look: Look | None = None,
    looks: Looks = None,
    hover: Hover | None = None,
) -> Figure:
    """A bar for each entry. The parts along `by` are stacked, so they must not be negative."""
    (along,) = (dim for dim in values.dims if dim != by)
    values, ylabel = _extremes(values, along)
    default = Look("", "") if along in ARM_DIMS else own_look(values)
    rows = np.arange(values.sizes[along])
    start, layers = np.zeros(len(rows)), []
    for own, of in series(values, by, looks, look or default):
        one = of(values)
        end = start + one.fillna(0).values
        colors = _row_styles(own, values[along])["line_color"]
        corners = {("x", label): start, "y": rows - 0.3, "x1": end, "y1": rows + 0.3}
        tips = described(one, {name: of(column) for name, column in (hover or {}).items()})
        tips[own.name or label] = one.values
        boxes = with_hover(hv.Rectangles, corners | {"color": colors}, tips, own.name)
        layers.append(boxes.opts(fill_color=own.color or "color", line_color=PAPER))
        start = end
    axes = _rows(names_along(values, along), 32)
    return overlaid(layers, label, ylabel, padding=(0.02, 0), **axes)


@plotted.holds(plotted.of_heatmap)
def heatmap(
    values: xr.DataArray,
    label: str,
    *,
    x: str,
    y: str,
    xlabel: str = "",
    ylabel: str = "",
    text: xr.DataArray | None = None,
    hover: Hover | None = None,
    diverging: bool = False,
    limits: Limits = (None, None),
) -> Figure:
    """A cell for each (`y`, `x`), coloured by `values`; put the longer dimension on `y`.

    Up to 12 columns, each cell shows its value, or its entry of `text`. Colours run over `limits`,
    by default from 0 to the largest value or, if `diverging`, evenly about 0.
    """
    cells, selection = _extremes(values.transpose(y, x), y)
    if selection and np.array_equal(values[x], values[y]):
        cells = cells.sel({x: cells[y].values})
    ylabel = ": ".join(filter(None, [ylabel, selection]))
    up, across = (grid.ravel() for grid in np.indices(cells.shape))
    shades = cells.values.ravel().astype(float)
    largest = float(np.nanmax(np.abs(shades) if diverging else shades, initial=0)) or 1.0
    high = largest if limits[1] is None else limits[1]
    low = (-high if diverging else 0.0) if limits[0] is None else limits[0]
    corners = {"x": across - 0.5, "y": up - 0.5, "x1": across + 0.5, "y1": up + 0.5}
    tips = described(cells, {label: cells, **(hover or {})})
    tips |= clickable(cells, x, column=COLUMN_OPENS)
    boxes = with_hover(hv.Rectangles, corners | {("value", literal(label)): shades}, tips).opts(
        color="value",
        cmap=hv.plotting.util.polylinear_gradient(
            list(DIVERGING if diverging else SEQUENTIAL), 128
        ),
        clim=(low, high),
        clipping_colors={"NaN": PAPER},
        colorbar=True,
        line_color=PAPER,
        line_width=1.5 if cells.sizes[x] <= MOST_ANNOTATED_COLUMNS else 0,
    )
    layers, columns = [boxes], names_along(cells, x)
    if len(columns) <= MOST_ANNOTATED_COLUMNS:
        depth = (shades - low) / (high - low)
        dark = np.abs(depth - 0.5) > 0.3 if diverging else depth > 0.44
        written = [_cell(shade) for shade in shades] if text is None else flat(text, cells)
        notes = {"x": across, "y": up, "text": [literal(note) for note in written]}
        notes["ink"] = np.where(dark, PAPER, np.where(np.isnan(shades), MUTED, INK))
        layers.append(
            with_hover(hv.Labels, notes, {}).opts(text_color="ink", text_font_size="11px")
        )
    longest = min(20, max(map(len, columns)))
    crowded = len(columns) * longest > 64
    return overlaid(
        layers,
        xlabel,
        ylabel,
        xticks=[(at, literal(name, 20)) for at, name in enumerate(columns)],
        xrotation=(40 if len(columns) <= 20 else 90) if crowded else 0,
        xlim=(-0.5, len(columns) - 0.5),
        show_grid=False,
        **_rows(names_along(cells, y), 30, 50 + 5 * longest * crowded),
    )


def _cell(value: float) -> str:
    return fixed(value) if abs(value) < 10 else number(value)
