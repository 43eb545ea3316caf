"""The true values behind a figure, by name: never a position, and never clipped or thinned.

A form is decorated with `holds`, and its elements then carry a function that makes the table.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec

import holoviews as hv
import numpy as np
import pandas as pd
import xarray as xr

from dashboard.figures.kit.card import Figure
from dashboard.figures.kit.layers import flat, heading, series
from dashboard.figures.kit.looks import PLAIN, Look, series_look
from dashboard.figures.kit.targets import OPENS

Arguments = ParamSpec("Arguments")
Tables = list[pd.DataFrame]
BEFORE_KEYS = ("panel", "series")
AFTER_KEYS = ("quantity", "value", "low", "high", "x_quantity", "x", "text")
_HELD = "plotted values"


def holds(
    tabulate: Callable[..., Tables],
) -> Callable[[Callable[Arguments, Figure]], Callable[Arguments, Figure]]:
    """`tabulate` takes the form's own arguments, and is called only by an export."""

    def decorate(form: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
        @wraps(form)
        def draw(*arguments: Arguments.args, **options: Arguments.kwargs) -> Figure:
            figure = form(*arguments, **options)

            def tables() -> Tables:
                return tabulate(*arguments, **options)

            for element in figure.traverse(specs=[hv.Element]):
                element.data.attrs[_HELD] = tables
            return figure

        return draw

    return decorate


def held_by(element: Figure) -> Callable[[], Tables] | None:
    """What makes the tables of the form that drew this element; None if no form did."""
    return getattr(element.data, "attrs", {}).get(_HELD)


def _table(
    like: xr.DataArray, name: Any, quantity: str, bounds: xr.DataArray | None = None, **columns: Any
) -> pd.DataFrame:
    """A row for each entry of `like`, with its coordinates. `bounds` has a dimension `bound`."""
    if bounds is not None:
        columns |= {"low": bounds.isel(bound=0), "high": bounds.isel(bound=1)}
    given = {"series": name, **_keys(like), "quantity": quantity, **columns}
    return pd.DataFrame({key: flat(one, like) for key, one in given.items() if one is not None})


def _keys(like: xr.DataArray) -> dict[str, xr.DataArray]:
    """A dimension with no labels is named by what its entries open, or else by their numbers."""
    keys = {str(key): like[key] for key in like.coords if not like[key].ndim}
    for dim in like.dims:
        if dim not in like.coords and OPENS in like.coords and like[OPENS].dims == (dim,):
            fields, _, subjects = np.char.partition(like[OPENS].values.astype(str), "=").T
            keys[str(max(fields, default=dim))] = xr.DataArray(subjects, dims=[dim])
        elif not str(dim).startswith("dim_"):
            keys[str(dim)] = like[dim]
    return {
        f"{key}_key" if key in BEFORE_KEYS + AFTER_KEYS else key: labels
        for key, labels in keys.items()
        if key not in ("bound", OPENS)
    }


def _each_series(values: xr.DataArray, label: str, bounds: Any, options: Mapping) -> Tables:
    each = series(values, options.get("by"), options.get("looks"), options.get("look") or PLAIN)
    return [_table(of(values), own.name, label, of(bounds), value=of(values)) for own, of in each]


def _within(array: xr.DataArray, values: xr.DataArray) -> xr.DataArray:
    """`array` on those of its labels that `values` has too."""
    shared = [dim for dim in array.indexes if dim in values.indexes]
    return array.sel({dim: array[dim].isin(values[dim].values).values for dim in shared})


def of_rows(values: xr.DataArray, label: str, **options: Any) -> Tables:
    """Of `dots` and `bars`."""
    tables = _each_series(values, label, options.get("interval"), options)
    small = {} if options.get("folds") is None else {Look("Small points", ""): options["folds"]}
    for look, marks in (small | dict(options.get("marks") or {})).items():
        shown = _within(marks, values)
        tables.append(_table(shown, look.name, label, value=shown).dropna(subset="value"))
    return tables


def of_heatmap(values: xr.DataArray, label: str, *, x: str, y: str, **options: Any) -> Tables:
    """With the numbers of its hover, which a cell's text may show rounded."""
    cells, hover = values.transpose(y, x), options.get("hover") or {}
    more = {name: column for name, column in hover.items() if column.dtype.kind in "fiu"}
    return [_table(cells, "", label, value=cells, text=options.get("text"), **more)]


def of_lines(values: xr.DataArray, label: str, **options: Any) -> Tables:
    tables = _each_series(values, label, options.get("band"), options)
    null, name = options.get("null"), options.get("null_name", "Null")
    if null is not None and "bound" in null.dims:
        tables.append(_table(null.isel(bound=0, drop=True), name, label, null))
    elif null is not None:
        tables.append(_table(null, name, label, value=null))
    return tables


def of_scatter(
    x: xr.DataArray, y: xr.DataArray, xlabel: str, ylabel: str, **options: Any
) -> Tables:
    like, by = xr.broadcast(y, x)[0], options.get("by")
    name = (options.get("look") or PLAIN).name
    table = _table(like, name, ylabel, value=y, x_quantity=xlabel, x=x)
    if by is not None:
        given, looks = like[by] if isinstance(by, str) else by, options.get("looks") or {}
        dim, keys = str(given.name), flat(given, like).tolist()
        names = {key: (looks.get(key) or series_look(dim, key, 0)).name for key in set(keys)}
        table["series"] = [names[key] or f"{heading(dim)}: {key}" for key in keys]
    return [table.dropna(subset=["value", "x"], how="all")]


def of_histogram(values: xr.DataArray, label: str, **options: Any) -> Tables:
    """The values that are counted, from which any bins can be made again."""
    return _each_series(values, label, None, options)
