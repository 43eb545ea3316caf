"""Arrays in .npy, .npz, safetensors and .pt files, mapped and not loaded. No saved code is run.

Nothing is allocated on a file's word: each array must be backed by bytes that the file has.
"""

import pickle
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from data.errors import StoreError, decoding

TORCH_SUFFIXES = (".pt", ".pth")
SUFFIXES = (".npy", ".npz", ".safetensors", *TORCH_SUFFIXES)
# Activations deflate to no less than about a third. Small members, such as ids, may do better.
MOST_INFLATION = 50
FREE_INFLATION_BYTES = 2**28
MOST_ARRAYS = 20_000
MOST_SHARING = 4  # values in a .pt file for each of its bytes
MOST_PICKLE_BYTES = 2**28  # the part of a .pt file that is not tensors

Tensor = Any  # a NumPy array or a torch tensor


def read_arrays(
    path: Path, scratch: Path | None = None, checked: bool = False
) -> dict[str, Tensor]:
    """A file's arrays by name; a lone one has the file's. An .npz is unpacked in `scratch`."""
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
    if suffix not in TORCH_SUFFIXES:
        raise StoreError(f"{path} is not named {', '.join(SUFFIXES)}. Save it as one of those.")
    return arrays_in(torch_file(path, checked), path)


def array_files(source: Path) -> list[Path]:
    """The file itself, or those of a folder."""
    if not source.is_dir():
        return [source]
    return sorted(path for path in source.glob("[!.]*") if path.suffix.lower() in SUFFIXES)


def arrays_in(saved: Any, path: Path) -> dict[str, Tensor]:
    """The tensors and the plain lists of a `torch_file`."""
    named = saved if isinstance(saved, dict) else {path.stem: saved}
    return {
        str(name): _listed(value) if isinstance(value, list | tuple) else value
        for name, value in named.items()
        if hasattr(value, "shape") or _is_flat(value)
    }


def _is_flat(value: Any) -> bool:
    plain = (int, float, bool, str)
    return isinstance(value, list | tuple) and all(type(entry) in plain for entry in value)


def _listed(values: Sequence[Any]) -> np.ndarray:
    """Text stays as objects, since NumPy would pad each entry to the longest."""
    return np.array(values, object if any(type(value) is str for value in values) else None)


def require_file(path: Path) -> None:
    if not path.is_file():
        raise StoreError(f"{path} is not a file that exists. Check the path.")


def values_of(tensor: Tensor) -> np.ndarray:
    """As NumPy. bfloat16 and float8 become float32, which holds each of their values exactly."""
    if isinstance(tensor, np.ndarray):
        return tensor.astype(tensor.dtype.newbyteorder("="), copy=False)
    narrow = str(tensor.dtype).startswith(("torch.bfloat", "torch.float8"))
    with decoding(f"A tensor of {tensor.dtype}"):
        return (tensor.float() if narrow else tensor).detach().numpy()


def dtype_of(tensor: Tensor) -> np.dtype:
    """That of `values_of`."""
    return values_of(tensor[:0] if tensor.ndim else tensor).dtype


def mapped(path: Path) -> np.ndarray:
    """An .npy file as a memory map."""
    with decoding(str(path)), path.open("rb") as file:
        return _mapped(file, str(path))


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], Literal["C", "F"], np.dtype]:
    """The shape, order and type of the values that follow it."""
    npy = np.lib.format
    is_first = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    return shape, "F" if by_column else "C", dtype


def _mapped(file: IO[bytes], what: str) -> np.ndarray:
    shape, order, dtype = npy_header(file)
    if dtype.hasobject:
        raise StoreError(
            f"{what} holds pickled objects, which are never read. Save numbers as numbers, and "
            "text in a table."
        )
    return np.memmap(file, dtype, "r", file.tell(), shape, order)


def load_tensors(path: Path, fields: Sequence[str] = ()) -> dict[str, Any]:
    """A .pt file's dict of tensors, numbers and text, which has these fields."""
    saved = torch_file(path)
    if not isinstance(saved, dict) or not set(fields) <= set(saved):
        wanted = ", ".join(fields) or "tensors"
        raise StoreError(f"{path} is not a dict of {wanted}. Move it elsewhere.")
    return saved


def _npz(path: Path, scratch: Path | None) -> dict[str, np.ndarray]:
    """Each member is unpacked to an unnamed file, which lasts only as long as its map."""
    arrays = {}
    with decoding(str(path)), zipfile.ZipFile(path) as archive:
        _check_archive(archive, path)
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with tempfile.TemporaryFile(dir=scratch) as file, archive.open(member) as packed:
                shutil.copyfileobj(packed, file)
                file.seek(0)
                arrays[name] = _mapped(file, f"'{name}' in {path}")
    return arrays


def _check_archive(archive: zipfile.ZipFile, path: Path) -> None:
    """Python unpacks no more of a member than the size that is declared for it."""
    members, packed = archive.infolist(), path.stat().st_size
    size = sum(member.file_size for member in members)
    if len(members) > MOST_ARRAYS:
        raise StoreError(f"{path} has over {MOST_ARRAYS:,} arrays. Stack them into a few.")
    if size > max(FREE_INFLATION_BYTES, MOST_INFLATION * packed):
        raise StoreError(
            f"{path} has {packed:,} bytes that unpack to {size:,}, which no activations do. "
            "If it is sound, save it without compression."
        )


def torch_file(path: Path, checked: bool = False) -> Any:
    """What was saved, if it is only tensors, numbers and text. The tensors are mapped, and read
    for their checksums unless the file is `checked` already."""
    import torch

    require_file(path)
    with decoding(str(path)):
        if not checked:
            _check_torch_archive(path)
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError:  # whose message advises loading it unsafely
            raise StoreError(
                f"{path} is damaged, or holds more than tensors, numbers and text. "
                "Save it again with only those."
            ) from None
        _check_backed(saved, path)
    return saved


def _check_torch_archive(path: Path) -> None:
    """torch checks no checksum, and would map a compressed tensor's bytes as if they were plain."""
    if not zipfile.is_zipfile(path):
        raise StoreError(
            f"{path} is cut short, or is not in the format of torch 1.6 and later. Restore it from "
            "a copy, or save it again with torch.save."
        )
    with zipfile.ZipFile(path) as archive:
        _check_archive(archive, path)
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise StoreError(f"{path} has been compressed. Save it again with torch.save.")
        if any(m.file_size > MOST_PICKLE_BYTES for m in members if m.filename.endswith(".pkl")):
            raise StoreError(f"{path} holds too much beside its tensors. Put text in a table.")
        if any(member.CRC for member in members) and archive.testzip():
            raise StoreError(f"{path} is damaged: a checksum fails. Restore it from a copy.")


def _check_backed(saved: Any, path: Path) -> None:
    """A sparse or expanded tensor, or one value under many names, can claim any size. Looks as
    deep as any importer reads."""
    room, top = (
        MOST_SHARING * path.stat().st_size,
        saved if isinstance(saved, dict) else {"": saved},
    )
    inner = (value for part in top.values() if isinstance(part, dict) for value in part.values())
    for value in chain(top.values(), inner):
        room -= len(value) if isinstance(value, list | tuple) else 1
        plain = True
        if hasattr(value, "layout"):
            plain = str(value.layout) == "torch.strided" and not value.is_meta
            room -= value.numel()
        if not plain or room < 0:
            raise StoreError(
                f"{path} holds a sparse or expanded tensor, or many copies of one. Save each as a "
                "plain, contiguous tensor."
            )
