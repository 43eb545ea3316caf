"""Trait directions: `<trait>.pt` files, each a dict of `trait`, `r_b` and `layers`, or arrays."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from data import limits
from data.attach import Direction
from data.errors import StoreError, decoding
from data.importers.formats.array_names import block_of, without_layer
from data.importers.formats.values import NoArray, Tensor, as_numpy
from data.importers.tensors import TORCH_SUFFIXES, array_files, load_tensors, read_arrays

BANKED_FIELDS = ("trait", "r_b", "layers")
T = TypeVar("T")
log = logging.getLogger(__name__)


def read_trait_files(folder: Path, layers: Sequence[int], width: int) -> dict[str, np.ndarray]:
    """Each `<trait>.pt` file's (len(layers), width) directions, at their stored length."""
    paths = sorted(folder.glob("[!.]*.pt"))
    if not paths:
        raise StoreError(f"{folder} holds no <trait>.pt file. Name the folder that does.")
    found = (_banked(path, load_tensors(path, BANKED_FIELDS), layers, width) for path in paths)
    return _by_name(found)


def blocks_of(folder: Path) -> int | None:
    """How many blocks the model has, if the `<trait>.pt` files count them all from 0."""
    held = [int(one) for one in load_tensors(min(folder.glob("[!.]*.pt")), BANKED_FIELDS)["layers"]]
    return len(held) if sorted(held) == list(range(len(held))) else None


def read_directions(
    source: Path, layers: Sequence[int], width: int, offset: int | None = None
) -> dict[str, Direction]:
    """The traits in a file or a folder, as `data.attach.attach_traits` takes them.

    A plain array is named by its key or its file. It is (width,), or (len(layers), width), or has
    a row for each layer that its file lists. With `offset`, its row i is block i + `offset`.
    """
    found = (one for path in array_files(source) for one in _in_file(path, layers, width, offset))
    if not (traits := _by_name(found)):
        raise StoreError(f"{source} holds no array. Name a file of directions.")
    return traits


def _by_name(found: Iterator[tuple[Path, str, T]]) -> dict[str, T]:
    """The files of one trait at several layers are joined."""
    traits: dict[str, T] = {}
    for path, name, directions in found:
        if (first := traits.setdefault(name, directions)) is not directions:
            are_apart = isinstance(first, dict) and isinstance(directions, dict)
            if not are_apart or first.keys() & directions.keys():  # type: ignore[attr-defined]
                raise StoreError(f"{path} is a second file for the trait {name!r}. Keep one.")
            first.update(directions)  # type: ignore[attr-defined]
        limits.check_sizes({"trait": len(traits)}, str(path))
    return traits


def _in_file(
    path: Path, layers: Sequence[int], width: int, offset: int | None
) -> Iterator[tuple[Path, str, Direction]]:
    arrays: dict[str, Tensor] = read_arrays(path)
    if "r_b" in arrays and path.suffix.lower() in TORCH_SUFFIXES:
        yield _banked(path, load_tensors(path, BANKED_FIELDS), layers, width)
        return
    listed = _listed_layers(arrays, path)
    notes = [key for key, array in arrays.items() if not getattr(array, "ndim", 1)]
    for key in notes:
        log.warning("%s: '%s' is a single value, and is left out.", path, key)
    stem, file_layer = without_layer(path.stem)
    for key, array in arrays.items():
        if isinstance(array, NoArray):
            raise StoreError(f"{path}: {key!r} is no direction, as {array.why}. Leave it out.")
        if key in notes:
            continue
        parts = [(stem, None)] if key == path.stem else [*map(without_layer, key.split("/"))]
        name = "/".join(name for name, _ in parts if name) or stem or path.stem
        stated = [layer for _, layer in [*parts, ("", file_layer)] if layer is not None][:1]
        rows = _rows(as_numpy(array), width, f"{path}: {key!r}")
        held = stated or listed
        if offset is not None:
            held = [number + offset for number in held or range(len(rows))]
        if held and len(held) == len(rows):
            yield path, name, dict(zip(held, rows, strict=True))
        elif not held and len(rows) in (1, len(layers)):
            yield path, name, rows if len(rows) > 1 else rows[0]
        elif held:
            raise StoreError(
                f"{path}: {key!r} has {len(rows)} rows for the layers {held}. Correct it."
            )
        else:
            raise StoreError(
                f"{path}: {key!r} has the shape {tuple(array.shape)}. A trait of this store is "
                f"({width},) at one layer, or {(len(layers), width)} at the layers {list(layers)}. "
                "If it has a row for every layer of the model, give --offset -1 where row 0 is the "
                "embeddings, as in hidden_states, or --offset 0 where it is block 0."
            )


def _listed_layers(arrays: dict[str, Tensor], path: Path) -> list[int]:
    """Takes the entry `layer` or `layers` out of a file's arrays."""
    for key in filter(arrays.__contains__, ("layers", "layer")):
        with decoding(f"{path}: '{key}'"):
            values = as_numpy(arrays.pop(key)).ravel().tolist()
        blocks = [block for value in values if (block := block_of(str(value))) is not None]
        if len(set(blocks)) < len(values):
            raise StoreError(f"{path}: '{key}' must list distinct blocks, counted from 0.")
        return blocks
    return []


def _rows(values: np.ndarray, width: int, what: str) -> np.ndarray:
    """As (layers, d), without the axes of length 1 that a batch or a token leaves."""
    if values.shape[-1] != width or sum(size > 1 for size in values.shape[:-1]) > 1:
        raise StoreError(
            f"{what} has the shape {values.shape}. A trait of this store has the width {width:,}, "
            "and at most one row for each layer."
        )
    return values.reshape(-1, width)


def _banked(
    path: Path, saved: dict[str, Tensor], layers: Sequence[int], width: int
) -> tuple[Path, str, np.ndarray]:
    with decoding(str(path)):
        shape, held = tuple(saved["r_b"].shape), [int(layer) for layer in saved["layers"]]
    if shape != (len(set(held)), width) or len(held) != shape[0]:
        raise StoreError(
            f"{path}: 'r_b' has shape {shape}, and needs one row of width {width:,} for "
            f"each of its {len(set(held))} distinct layers. Use the traits of this store's model."
        )
    if missing := sorted(set(layers) - set(held)):
        raise StoreError(f"{path} has no layer {missing[0]}. Import only the layers that it has.")
    directions = as_numpy(saved["r_b"][[held.index(layer) for layer in layers]])
    return path, str(saved["trait"]), directions.astype(np.promote_types(directions.dtype, "f4"))
