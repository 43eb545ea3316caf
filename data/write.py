"""Writing a store: validated, checksummed, and whole or absent."""

import os
from pathlib import Path

import xarray as xr

from data import chunks, schema
from data.errors import StoreError
from data.store import Store


def write_store(dataset: xr.Dataset, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Save `dataset` as a store. It appears at `path` only once all of it has been read back."""
    path = Path(path).expanduser().resolve()
    refuse_to_overwrite(path, overwrite)
    schema.check_layout(dataset, path.name)
    ordered = dataset.copy()
    for name in map(str, dataset.data_vars):
        if axes := schema.dimensions(dataset, name):
            ordered[name] = dataset.variables[name].transpose(*axes)
    with chunks.staged(path) as stage:
        chunks.write_zarr(ordered, stage)
        written = Store(stage, path.name)
        written.check_tables()
        written.verify()


def refuse_to_overwrite(path: Path, overwrite: bool) -> None:
    """Only a store is ever replaced, and only on request."""
    if path.exists() and not chunks.is_zarr(path):
        raise StoreError(f"{path} exists and is not a store. Choose another path.")
    if path.exists() and not overwrite:
        raise StoreError(f"{path} already exists. Choose another path, or ask to overwrite it.")
