"""Arrays in .npy, .npz, safetensors, .pt, HDF5 and Parquet files, mapped and not loaded.

No saved code is run, and nothing is allocated on a file's word: each array must be backed by bytes
that the file has.
"""

import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from data.errors import StoreError, decoding
from data.importers.formats import columnar
from data.importers.formats.nested import arrays_in
from data.importers.formats.torch_files import torch_file
from data.importers.formats.values import NoArray, Tensor, check_inflation

TORCH_SUFFIXES = (".pt", ".pth")
PICKLED = "it holds pickled objects, which are never read"
HDF5_SUFFIXES = (".h5", ".hdf5")
SUFFIXES = (".npy", ".npz", ".safetensors", *TORCH_SUFFIXES, *HDF5_SUFFIXES)


def read_arrays(
    path: Path, scratch: Path | None = None, checked: bool = False
) -> dict[str, Tensor | NoArray]:
    """A file's arrays by name; a lone one has the file's. Packed ones are unpacked in `scratch`."""
    require_file(path)
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return {path.stem: mapped(path)}
    if suffix == ".npz":
        return _npz(path, scratch)
    if suffix == ".safetensors":
        from safetensors.torch import load_file

        with decoding(str(path)):
            return load_file(path)
    if suffix in HDF5_SUFFIXES:
        return columnar.hdf5_arrays(path, scratch)
    if suffix == ".parquet":
        return columnar.parquet_arrays(path, scratch)
    if suffix not in TORCH_SUFFIXES:
        raise StoreError(f"{path} is not named {', '.join(SUFFIXES)} or .parquet. Save it as one.")
    return arrays_in(torch_file(path, checked), path, scratch)


def array_files(source: Path) -> list[Path]:
    """The file itself, or those of a folder. Its Parquet files count if it has no others."""
    if not source.is_dir():
        return [source]
    found = sorted(path for path in source.glob("[!.]*") if path.suffix.lower() in SUFFIXES)
    return found or sorted(filter(columnar.state_columns, source.glob("[!.]*.parquet")))


def require_file(path: Path) -> None:
    if not path.is_file():
        raise StoreError(f"{path} is not a file that exists. Check the path.")


def mapped(path: Path) -> np.ndarray:
    """An .npy file as a memory map."""
    with decoding(str(path)), path.open("rb") as file:
        if isinstance(array := _mapped(file), NoArray):
            raise StoreError(
                f"{path} cannot be read, as {array.why}. Save numbers as numbers, and text in a "
                "table."
            )
        return array


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], Literal["C", "F"], np.dtype]:
    """The shape, order and type of the values that follow it."""
    npy = np.lib.format
    is_first = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    return shape, "F" if by_column else "C", dtype


def _mapped(file: IO[bytes]) -> np.ndarray | NoArray:
    shape, order, dtype = npy_header(file)
    if dtype.hasobject:
        return NoArray(PICKLED)
    return np.memmap(file, dtype, "r", file.tell(), shape, order)


def load_tensors(path: Path, fields: Sequence[str] = ()) -> dict[str, Any]:
    """A .pt file's dict of tensors, numbers and text, which has these fields."""
    require_file(path)
    saved = torch_file(path)
    if not isinstance(saved, dict) or not set(fields) <= set(saved):
        wanted = ", ".join(fields) or "tensors"
        raise StoreError(f"{path} is not a dict of {wanted}. Move it elsewhere.")
    return saved


def _npz(path: Path, scratch: Path | None) -> dict[str, Tensor | NoArray]:
    """Each member is unpacked to an unnamed file, which lasts only as long as its map."""
    arrays: dict[str, Tensor | NoArray] = {}
    with decoding(str(path)), zipfile.ZipFile(path) as archive:
        members = archive.infolist()  # Python unpacks no more of one than the size that it declares
        check_inflation(path, len(members), sum(member.file_size for member in members))
        for member in members:
            name = member.filename.removesuffix(".npy")
            with tempfile.TemporaryFile(dir=scratch) as file, archive.open(member) as packed:
                shutil.copyfileobj(packed, file)
                file.seek(0)
                arrays[name] = _mapped(file)
    return arrays
