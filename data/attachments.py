"""Attachments: variables that were added to a store later, and that it shows as its own.

Each is a small zarr dataset, kept in the results folder or shipped in `<store>.attachments`. The
store is never written to, and nothing evicts an attachment. `data.attach` makes them.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import xarray as xr
import xxhash

from data import chunks, schema

# The store's own dimensions, which an attachment may use and cannot redefine.
SHARED_DIMS = frozenset({"layer", "dim", *schema.TABLES})
# The attribute that says for which rows an attachment was made.
MADE_FOR = "made_for"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attachment:
    """`context_hash` is that of the store's `context` at `layer` when this was attached."""

    path: Path
    layer: int
    context_hash: str


def folder_beside(store_path: Path) -> Path:
    return store_path.parent / f"{store_path.name}.attachments"


def folder_in(results: str | os.PathLike[str] | None, store_path: Path) -> Path:
    from data.bank import Bank  # which imports the store

    place = xxhash.xxh3_64_hexdigest(os.fsencode(store_path.resolve()))
    return Bank.at(results).root / "attachments" / f"{store_path.name}-{place}"


def paths_for(store_path: Path, results: str | os.PathLike[str] | None) -> list[Path]:
    """A store's attachments, the shipped ones first, so that the user's own replace them."""
    folders = folder_beside(store_path), folder_in(results, store_path)
    return [path for folder in folders for path in sorted(folder.glob("[!.]*.zarr"))]


def outline(dataset: xr.Dataset) -> dict[str, object]:
    """What must not have changed for an attachment to fit at all. Reads no activation."""
    sizes = {dim: dataset.sizes[dim] for dim in sorted(SHARED_DIMS) if dim in dataset.sizes}
    return {"sizes": sizes, "layers": dataset.variables["layer"].values.tolist()}


def joined(dataset: xr.Dataset, added: xr.Dataset) -> xr.Dataset:
    """`added` takes the place of the variables that have its names or its own dimensions."""
    own = [dim for dim in added.dims if dim not in SHARED_DIMS]
    kept = dataset.drop_dims(own, errors="ignore").drop_vars(added.variables, errors="ignore")
    coordinates = {**kept.coords.variables, **added.coords.variables}
    variables = {**kept.variables, **added.variables}
    return xr.Dataset(
        {name: variable for name, variable in variables.items() if name not in coordinates},
        xr.Coordinates(coordinates, indexes={**kept.xindexes, **added.xindexes}),
        dataset.attrs | {key: value for key, value in added.attrs.items() if key != MADE_FOR},
    )


def with_attachments(
    dataset: xr.Dataset, paths: Sequence[Path], **options: object
) -> tuple[xr.Dataset, dict[str, Attachment]]:
    """The store's dataset joined with its attachments, and the source of each attached variable."""
    sources: dict[str, Attachment] = {}
    for path in paths:
        with chunks.decoding(f"The attachment {path}"):
            added = chunks.open_zarr(path, **options)
            schema.check_format(added.attrs, str(path))
            made_for = added.attrs[MADE_FOR]
        if made_for["outline"] != outline(dataset):
            log.warning(
                "%s was made for other rows or layers, and is left out. Attach it again.", path
            )
            continue
        dataset = joined(dataset, added)
        source = Attachment(path, made_for["layer"], made_for["context_hash"])
        sources |= dict.fromkeys(map(str, added.variables), source)
    return dataset, {name: source for name, source in sources.items() if name in dataset.variables}
