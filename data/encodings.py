"""What xarray's encodings hide in stored values: marked gaps, packed numbers and dates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

PACKING = frozenset({"scale_factor", "add_offset"})
MARKERS = ("_FillValue", "missing_value")


def gap_marker(attributes: Mapping[Any, Any]) -> Any:
    """The number that stands for NaN, if any. Never 0, which is also zarr's own fill value."""
    stated = (attributes.get(name) for name in MARKERS)
    numbers = (value for value in stated if isinstance(value, int | float | np.number))
    return next((value for value in numbers if value != 0 and np.isfinite(value)), None)


def portable(attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    """With the gap marker under the name that says nothing of absent chunks."""
    kept = {key: value for key, value in attributes.items() if key not in MARKERS}
    marker = gap_marker(attributes)
    return kept if marker is None else kept | {"missing_value": marker}


def plain(variable: xr.Variable) -> xr.Variable:
    """With the values that a store would hold: NumPy's types, text as strings, dates as numbers."""
    variable = variable.to_base_variable()
    # `drop_encoding` would copy the values in older xarray.
    variable.attrs, variable.encoding = portable(variable.attrs), {}
    if not isinstance(variable.dtype, np.dtype):  # pandas's, whose gaps become NaN or None
        variable = variable.copy(data=_without_pandas(variable.data))
    if variable.dtype.kind in "mM":
        variable = xr.conventions.encode_cf_variable(variable).drop_encoding()
    if variable.dtype.kind in "OSUT":
        text = variable.values.astype(np.dtypes.StringDType()).astype(object)
        text = np.where(pd.isna(variable.values), "", text)
        # xarray takes an empty array of objects for one of floats.
        variable = variable.copy(data=text if text.size else text.astype(np.dtypes.StringDType()))
    return variable


def plain_dataset(dataset: xr.Dataset) -> xr.Dataset:
    """Each variable `plain`, and no index. Numbers are not copied."""
    variables = {name: plain(variable) for name, variable in dataset.variables.items()}
    coordinates = {name: variables.pop(name) for name in dataset.coords}
    return xr.Dataset(variables, xr.Coordinates(coordinates, indexes={}), dataset.attrs)


def _without_pandas(values: Any) -> np.ndarray:
    if values.dtype.kind not in "fiub":
        return np.asarray(values, object)
    return values.to_numpy(float, na_value=np.nan) if values.isna().any() else values.to_numpy()


def decoded(variable: xr.Variable) -> np.ndarray:
    """The values that were saved. Dates come as ISO text, and a gap among them as empty text."""
    values, attributes = variable.values, portable(variable.attrs)
    encoded = attributes.keys() & {*PACKING, *MARKERS} or " since " in str(attributes.get("units"))
    if not encoded or values.dtype.kind not in "fiu":
        return values
    saved = xr.Dataset({"values": (variable.dims, values, attributes)})
    values = xr.decode_cf(saved, decode_timedelta=False)["values"].values
    if values.dtype.kind == "M":
        return np.where(np.isnat(values), "", np.datetime_as_string(values, "auto"))
    return values
