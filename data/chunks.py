"""Zarr on disk, guarded: a missing chunk is an error, and a write is whole or absent."""

import itertools
import math
import shutil
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from data.errors import StoreError
from data.schema import FORMAT_ATTRIBUTE, FORMAT_VERSION

CHUNK_BYTES = 16 * 2**20
MISSING_TEXT = "\x00missing chunk"


def is_zarr(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def open_zarr(path: Path, **options: Any) -> xr.Dataset:
    """Values exactly as stored: no masking, no dates, and no metadata that may have gone stale."""
    options = {"chunks": None, "consolidated": False, "create_default_indexes": False} | options
    return xr.open_zarr(
        path, mask_and_scale=False, decode_times=False, decode_timedelta=False, **options
    )


def _impossible_value(dtype: np.dtype) -> Any:
    """A fill value that no real chunk consists of, so that no writer leaves a real chunk out."""
    if dtype.kind == "f":
        return np.finfo(dtype).min
    if dtype.kind in "iu":
        return np.iinfo(dtype).min or np.iinfo(dtype).max
    return MISSING_TEXT


def lost_a_chunk(path: Path, variable: xr.Variable) -> bool:
    """Whether the array at `path`, which `write_zarr` wrote, has fewer files than chunks."""
    steps = variable.encoding["chunks"]
    expected = math.prod(
        math.ceil(size / step) for size, step in zip(variable.shape, steps, strict=True)
    )
    return sum(file.is_file() for file in path.rglob("[c0-9]*")) < expected


def first_missing_chunk(path: Path, always_written: bool) -> tuple[slice, ...] | None:
    """The region of the first chunk that the array at `path` has lost.

    Zarr leaves out a chunk that equals the fill value, so an absence is a loss only where real
    data cannot equal it: where we chose that value, or the caller knows (`always_written`).
    """
    array = zarr.open_array(path, mode="r")
    if not always_written and array.fill_value != _impossible_value(np.dtype(array.dtype)):
        return None
    shape = array.shards or array.chunks
    counts = [math.ceil(size / step) for size, step in zip(array.shape, shape, strict=True)]
    for index in itertools.product(*map(range, counts)):
        if not (path / array.metadata.encode_chunk_key(index)).is_file():
            return tuple(
                slice(at * step, min((at + 1) * step, size))
                for at, step, size in zip(index, shape, array.shape, strict=True)
            )
    return None


def _chunk_sizes(variable: xr.Variable) -> dict[Any, int]:
    """One layer a chunk, split along the next dimension alone."""
    sizes = {dim: 1 if dim == "layer" and variable.ndim > 1 else max(size, 1)
             for dim, size in variable.sizes.items()}  # fmt: skip
    split = next((dim for dim in sizes if dim != "layer"), None)
    if split is not None:
        item_bytes = 256 if variable.dtype.kind == "O" else variable.dtype.itemsize
        entry_bytes = item_bytes * math.prod(sizes.values()) // sizes[split]
        sizes[split] = max(1, min(sizes[split], CHUNK_BYTES // entry_bytes))
    return sizes


def _prepared(variable: xr.Variable) -> xr.Variable:
    """A copy with our encoding in place of any that it inherited, which could truncate it."""
    variable = variable.to_base_variable().drop_encoding()
    variable.attrs = {key: value for key, value in variable.attrs.items() if key != "_FillValue"}
    if variable.dtype.kind in "OSUT":
        text = variable.values.astype(np.dtypes.StringDType()).astype(object)
        text = np.where(pd.isna(variable.values), "", text)
        # xarray takes an empty array of objects for one of floats.
        variable = variable.copy(data=text if text.size else text.astype(np.dtypes.StringDType()))
    if variable.dtype.kind == "b":  # as xarray's int8 form, which leaves a value free to fill with
        variable = variable.astype(np.int8)
        variable.attrs["dtype"] = "bool"
    sizes = _chunk_sizes(variable)
    if variable.chunks is not None:
        variable = variable.chunk(sizes)
    variable.encoding = {
        "chunks": tuple(sizes.values()),
        "compressors": (BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()),
        "_FillValue": None,
    }
    if variable.dtype.kind in "fiuO":
        variable.encoding["fill_value"] = _impossible_value(variable.dtype)
    return variable


def write_zarr(dataset: xr.Dataset, path: Path, compute: bool = True) -> None:
    """Write every chunk, with a checksum, and stamp the format version.

    Without `compute`, the chunks of dask-backed variables are left for the caller to write.
    """
    variables = {name: _prepared(variable) for name, variable in dataset.variables.items()}
    coordinates = {name: variables.pop(name) for name in dataset.coords}
    attributes = dataset.attrs | {FORMAT_ATTRIBUTE: FORMAT_VERSION}
    prepared = xr.Dataset(variables, xr.Coordinates(coordinates, indexes={}), attributes)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        prepared.to_zarr(  # type: ignore[call-overload]
            path,
            mode="w-",
            zarr_format=3,
            write_empty_chunks=True,
            consolidated=True,
            compute=compute,
        )


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A free name beside `path`. What is built there replaces `path` if the block ends well."""
    stage, previous = (
        path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.{role}") for role in ("partial", "old")
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield stage
        if path.is_dir():
            path.rename(previous)
        stage.replace(path)
    except BaseException:
        if previous.exists():
            previous.rename(path)
        raise
    finally:
        if stage.is_file():
            stage.unlink()
        shutil.rmtree(stage, ignore_errors=True)
    shutil.rmtree(previous, ignore_errors=True)


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Turn whatever a codec raises on damaged bytes into a refusal that names the place."""
    try:
        yield
    except (StoreError, MemoryError):
        raise
    except Exception as error:
        raise StoreError(f"{what} cannot be read ({error}). Restore it from a copy.") from error
