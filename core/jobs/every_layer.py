"""The results of one read at every layer, as one Dataset."""

from collections.abc import Mapping

import xarray as xr

ALL_LAYERS = "all"


def stacked_by_layer(results: Mapping[int, xr.Dataset]) -> xr.Dataset:
    """With a first dimension `layer`. Labels that a layer lacks are NaN or false there, and each
    gate's sentence names its layer."""
    first = next(iter(results.values()))
    # A dimension with no labels is joined by position.
    ragged = [
        dim
        for dim in first.dims
        if dim not in first.coords
        and any(one.sizes[dim] != first.sizes[dim] for one in results.values())
    ]
    numbered = (one.assign_coords({dim: one[dim] for dim in ragged}) for one in results.values())
    joined = xr.concat(
        [xr.Dataset(one.data_vars, one.coords) for one in numbered],
        xr.DataArray(list(results), dims="layer", name="layer"),
        data_vars="all",
        coords="different",
        compat="equals",
        join="outer",
        fill_value={name: False for name, one in first.data_vars.items() if one.dtype == bool},
    )
    gates = [
        gate | {"sentence": f"Layer {layer}: {gate['sentence']}"}
        for layer, one in results.items()
        for gate in one.attrs["gates"]
    ]
    return joined.assign_attrs(
        {name: first.attrs[name] for name in ("read", "store", "pooling")},
        settings=first.attrs["settings"] | {"layer": ALL_LAYERS},
        out_of_date=any(one.attrs["out_of_date"] for one in results.values()),
        gates=gates,
    )
