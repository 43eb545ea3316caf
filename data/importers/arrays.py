"""Anyone's arrays of states, with tables of ids, texts and metadata, as a lazy store Dataset."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

from data import limits, schema
from data.errors import StoreError
from data.importers.array_files import ROW_FIELDS, Contents, Piece
from data.importers.array_tables import Tables, table_files
from data.importers.common import origin_attributes, per_entry
from data.importers.formats.array_names import BATCH_WORDS
from data.importers.saved_arrays import Batches, SavedArray
from data.importers.shards import deferred, lazy_rows
from data.importers.tensors import array_files
from data.tabular.delimited import field_name


def arrays_dataset(
    source: Path,
    layers: Sequence[int] | None = None,
    tables: Mapping[str, Path] | None = None,
    rename: Mapping[str, str] | None = None,
    scratch: Path | None = None,
) -> xr.Dataset:
    """`layers` are the blocks that the arrays hold, in their order. `tables` are by `row`, `prefix`
    or `query`, and `rename` gives arrays and columns the store's names."""
    rename, paths = dict(rename or {}), array_files(source)
    found = Contents(paths, rename, scratch)
    held = found.layers(layers)
    width = found.states["context"][0].array.shape[-1]
    left_out = [*found.gaps(), *(f"{name}: {why}" for name, why in found.others.items())]
    states = {}
    for name, pieces in found.states.items():
        if name in schema.STATES or pieces[0].array.shape[-1] == width:
            states[name] = _per_layer(name, pieces, held)
        else:
            left_out.append(f"{name}: it is no state, and has the shape {pieces[0].array.shape}")
    n_rows = states["context"][0].shape[0]
    if not n_rows * width:
        raise StoreError(f"{source}: 'context' is empty. Save it again, with its states.")
    limits.check_sizes({"row": n_rows, "dim": width}, str(source))
    _check_batches(found, states, n_rows)
    columns = {}
    for name, parts in found.columns.items():
        values = np.concatenate([*parts.values()], dtype=_common_type([*parts.values()]))
        if len(values) == n_rows and values.dtype.kind in "fiubOSUM":
            columns[name] = values
        elif name in ROW_FIELDS:
            raise StoreError(
                f"'{name}' has {len(values):,} entries, and 'context' has {n_rows:,} rows. Give "
                "one for each row."
            )
        else:
            left_out.append(
                f"{name}: it has {len(values):,} {values.dtype} values for {n_rows:,} rows"
            )
    joined = Tables(table_files(source, tables or {}, paths), columns, rename, n_rows)
    for old in rename.keys() - found.renamed:
        if field_name(old) not in joined.headings:
            raise StoreError(f"No array or column is named '{old}'. Correct --rename.")
    variables = joined.variables()
    for name, per_layer in states.items():
        axes = schema.STATES.get(name, schema.STATES["answer"])
        lazy = [_lazy(name, array, axes[1], joined, width) for array in per_layer]
        variables[name] = axes, da.stack(lazy)
    return xr.Dataset(variables, {"layer": held}, origin_attributes("arrays", source, left_out))


def _common_type(parts: list[np.ndarray]) -> np.dtype:
    """NumPy would turn numbers into text, where another batch has text."""
    kinds = {part.dtype.kind for part in parts}
    return np.result_type(*parts) if len(kinds) == 1 else np.dtype(object)


def _per_layer(name: str, pieces: list[Piece], layers: list[int]) -> list[Batches]:
    """A state as one (entries, d) array for each layer."""
    if len({piece.is_named for piece in pieces}) > 1:
        raise StoreError(f"'{name}' is there both whole and by layer. Keep one or the other.")
    if len({bool(piece.batch) for piece in pieces}) > 1:
        raise StoreError(
            f"'{name}' is there both whole and in numbered files. Keep one or the other."
        )
    _check_not_layers(name, pieces, layers)
    axis, found = _layer_axis(name, pieces, layers), []
    for layer in layers:
        own: dict[tuple[int, ...], Piece] = {}
        for piece in (piece for piece in pieces if layer in (piece.layers or layers)):
            if (first := own.setdefault(piece.batch, piece)) is not piece:
                raise StoreError(
                    f"{first} and {piece} could both be '{name}'. Keep one, or say which it is "
                    f"with --rename {piece.array.file.path.stem}/KEY={name}."
                )
        if lacking := [piece for piece in pieces if piece.batch not in own]:
            stated = sorted({one for piece in lacking for one in piece.layers or ()})
            raise StoreError(
                f"{lacking[0].array.file.path} lists the layers {stated} for '{name}', and not "
                f"{layer}. Omit --layers, or choose among those."
            )
        parts = [
            _at_layer(piece, axis, (piece.layers or layers).index(layer)) for piece in own.values()
        ]
        if len({part.shape[1] for part in parts}) > 1:
            raise StoreError(f"The files of '{name}' differ in width. Use those of one model.")
        found.append(Batches(parts))
    return found


def _layer_axis(name: str, pieces: list[Piece], layers: list[int]) -> int:
    """The axis along which every piece of three dimensions has its layers."""
    axes = {0, 1}
    for piece in pieces:
        shape, count = piece.array.shape, len(piece.layers or layers)
        if len(shape) == 2 and count == 1:
            continue
        axes &= {axis for axis in (0, 1) if len(shape) == 3 and shape[axis] == count}
        if not axes:
            more = (
                " It seems to have one more layer than that: hidden_states begins with the "
                "embeddings, so save hidden_states[1:]."
            ) * (len(shape) == 3 and count + 1 in shape[:2])
            raise StoreError(
                f"{piece} has the shape {shape}. For the layers {piece.layers or layers} it needs "
                f"(rows, {count}, d) or ({count}, rows, d). List all of its layers in --layers, "
                f"pool over tokens first, and join a list of batches with torch.cat.{more}"
            )
    if len(axes) > 1 and (count := len(pieces[0].layers or layers)) > 1:
        raise StoreError(
            f"{pieces[0]} has the shape {pieces[0].array.shape}, so its {count} layers cannot be "
            f"told from its rows. Save an array for each layer, as {name}_L{layers[0]}."
        )
    return min(axes)


def _at_layer(piece: Piece, axis: int, position: int) -> SavedArray:
    return piece.array if len(piece.array.shape) == 2 else piece.array.at(axis, position)


def _check_not_layers(name: str, pieces: list[Piece], layers: list[int]) -> None:
    """context_14.npy and context_19.npy could be two batches, or two layers."""
    numbers = {piece.batch[0] for piece in pieces if len(piece.batch) == 1}
    first = pieces[0].array
    are_alike = {piece.array.shape for piece in pieces} == {first.shape[:2]}
    is_unsaid = not (pieces[0].layers or re.search(BATCH_WORDS, first.file.path.stem.lower()))
    if len(numbers) > 1 and numbers >= set(layers) and are_alike and is_unsaid:
        raise StoreError(
            f"The numbers of {first.file.path.name} and the other files of '{name}' could count "
            f"layers or batches. Say which in their names, as in {name}_L{layers[0]} or "
            f"{name}_batch{layers[0]}."
        )


def _check_batches(found: Contents, states: Mapping[str, list[Batches]], n_rows: int) -> None:
    """What is saved by batch must have the contexts' batches, or rows would be paired wrongly."""
    expected = dict(zip(found.batches(), states["context"][0].lengths, strict=True))
    lengths = {
        name: {batch: len(part) for batch, part in parts.items()}
        for name, parts in found.columns.items()
        if sum(map(len, parts.values())) == n_rows
    }
    for name, (first, *_) in states.items():
        batches = sorted({piece.batch for piece in found.states[name]})
        if first.shape[0] == n_rows or name == "answer":
            lengths[name] = dict(zip(batches, first.lengths, strict=True))
    for name, own in lengths.items():
        if len(own) > 1 and len(expected) > 1 and own != expected:
            batch = min(one for one in {*own, *expected} if own.get(one) != expected.get(one))
            raise StoreError(
                f"In the files numbered {'-'.join(map(str, batch))}, '{name}' has "
                f"{own.get(batch, 0):,} rows and 'context' has {expected.get(batch, 0):,}. Copy "
                "every file of one run."
            )


def _lazy(name: str, array: Batches, table: str, tables: Tables, width: int) -> da.Array:
    """Rows as they are; prefixes and queries by sorted id, from their own table or their rows."""
    dtype = array.dtype
    if array.shape[1] != width:
        raise StoreError(
            f"'{name}' has the width {array.shape[1]:,}, and 'context' has {width:,}. Use the "
            "states of one model."
        )
    if (order := tables.order(name, table, array.shape[0])) is not None:
        return lazy_rows(array.take, order, width, dtype)
    ids = tables.ids[table]
    return deferred(partial(per_entry, array.take, ids, f"'{name}'"), (len(set(ids)), width), dtype)
