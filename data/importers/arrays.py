"""Anyone's arrays of states, with tables of ids, texts and metadata, as a lazy store Dataset."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import dask.array as da
import xarray as xr

from data import limits, schema
from data.errors import StoreError
from data.importers.array_tables import Tables, table_files
from data.importers.common import per_entry, provenance
from data.importers.saved_arrays import ArrayFile, SavedArray
from data.importers.shards import deferred, lazy_rows
from data.importers.tensors import array_files

STATE = re.compile(r"(context|answer(?:_(?!text$|L\d+$)\w+?)?|prefix_end|bare_query)(?:_L(\d+))?")
LAYER_LISTS = ("layers", "layer")


def arrays_dataset(
    source: Path,
    layers: Sequence[int] | None = None,
    tables: Mapping[str, Path] | None = None,
    rename: Mapping[str, str] | None = None,
    scratch: Path | None = None,
) -> xr.Dataset:
    """`layers` are the blocks that the arrays hold, in their order. `tables` are by `row`, `prefix`
    or `query`, and `rename` gives arrays and columns the store's names."""
    rename = dict(rename or {})
    arrays = _named_arrays(source, rename, scratch)
    held = _layers(arrays, layers, source)
    states = _states(arrays, held, source)
    n_rows, width = states["context"][0].shape
    if not n_rows * width:
        raise StoreError(f"{source}: 'context' is empty. Save it again, with its states.")
    limits.check_sizes({"row": n_rows, "dim": width}, str(source))
    others = {n: a for n, a in arrays.items() if not STATE.fullmatch(n) and n not in LAYER_LISTS}
    columns = {
        n: a.take()
        for n, a in others.items()
        if a.shape == (n_rows,) and a.dtype.kind in "fiubOSUM"
    }
    joined = Tables(table_files(source, tables or {}), columns, rename, n_rows)
    variables = joined.variables()
    for name, per_layer in states.items():
        axes = schema.STATES.get(name, schema.STATES["answer"])
        lazy = [_lazy(name, array, axes[1], joined, width) for array in per_layer]
        variables[name] = axes, da.stack(lazy)
    left_out = [
        f"{name}: it is no state, and has the shape {array.shape}"
        for name, array in others.items()
        if name not in columns
    ]
    return xr.Dataset(variables, {"layer": held}, provenance("arrays", source, left_out))


def _named_arrays(
    source: Path, rename: Mapping[str, str], scratch: Path | None
) -> dict[str, SavedArray]:
    arrays: dict[str, SavedArray] = {}
    for path in array_files(source):
        file = ArrayFile(path, scratch)
        for given in file.arrays:
            stem, array = re.sub(r"_L\d+$", "", given), SavedArray(file, given)
            name = rename.get(given) or rename.get(stem, stem.lower()) + given.removeprefix(stem)
            if arrays.setdefault(name, array) is not array:
                raise StoreError(f"{path} holds a second array named {name!r}. Keep one.")
    return arrays


def _layers(
    arrays: Mapping[str, SavedArray], given: Sequence[int] | None, source: Path
) -> list[int]:
    """As they are given, or listed beside the states, or else as the arrays are named."""
    lists = [arrays[name] for name in LAYER_LISTS if name in arrays]
    limits.check_sizes({"layer": max((math.prod(a.shape) for a in lists), default=1)}, str(source))
    listed = lists[0].take().ravel().tolist() if lists else None
    if given and listed and list(given) != listed:
        raise StoreError(f"{source} lists the layers {listed}, not {list(given)}. Omit --layers.")
    found = (STATE.fullmatch(name) for name in arrays)
    layers = given or listed or sorted({int(name[2]) for name in found if name and name[2]})
    if not layers:
        raise StoreError(
            f"{source} does not say which layers it holds. Give --layers, counting blocks from 0."
        )
    limits.check_sizes({"layer": len(layers)}, str(source))
    return list(layers)


def _states(
    arrays: Mapping[str, SavedArray], layers: list[int], source: Path
) -> dict[str, list[SavedArray]]:
    """Each state as one (entries, d) array per layer."""
    found: dict[str, dict[int | None, SavedArray]] = {}
    for name, array in arrays.items():
        if (named := STATE.fullmatch(name)) and len(array.shape) > 1:
            found.setdefault(named[1], {})[int(named[2]) if named[2] else None] = array
    for name in (name for name in schema.REQUIRED if name not in found):
        raise StoreError(
            f"{source} has no array of states named '{name}'. It has: {', '.join(arrays) or 'none'}"
            f". Say which it is with --rename NAME={name}."
        )
    return {name: _per_layer(name, own, layers) for name, own in found.items()}


def _per_layer(
    name: str, own: Mapping[int | None, SavedArray], layers: list[int]
) -> list[SavedArray]:
    if None not in own:
        if wrong := [layer for layer in layers if layer not in own or len(own[layer].shape) != 2]:
            raise StoreError(
                f"There is no array '{name}_L{wrong[0]}' of shape (rows, d). Add it, or choose "
                "other --layers."
            )
        return [own[layer] for layer in layers]
    if len(own) > 1:
        raise StoreError(f"'{name}' is there both whole and by layer. Keep one or the other.")
    array, count = own[None], len(layers)
    shape = array.shape
    if len(shape) == 2 and count == 1:
        return [array]
    if len(shape) == 3 and shape[0] == shape[1] == count > 1:
        raise StoreError(
            f"'{name}' has the shape {shape}, so its layers cannot be told from its rows. Save an "
            f"array for each layer, as {name}_L{layers[0]}."
        )
    if len(shape) == 3 and count in shape[:2]:
        return [array.at(shape.index(count), at) for at in range(count)]
    raise StoreError(
        f"'{name}' has the shape {shape}. For the layers {layers} it needs (rows, {count}, d) or "
        f"({count}, rows, d). List all of its layers in --layers, and pool over tokens first."
    )


def _lazy(name: str, array: SavedArray, table: str, tables: Tables, width: int) -> da.Array:
    """Rows as they are; prefixes and queries by sorted id, from their own table or their rows."""
    dtype = array.dtype
    if array.shape[1] != width or dtype.kind != "f":
        raise StoreError(
            f"'{name}' holds {dtype} values of width {array.shape[1]:,}. It needs floating-point "
            f"states of the width of 'context', {width:,}."
        )
    if (order := tables.order(name, table, array.shape[0])) is not None:
        return lazy_rows(array.take, order, width, dtype)
    ids = tables.ids[table]
    return deferred(partial(per_entry, array.take, ids, f"'{name}'"), (len(set(ids)), width), dtype)
