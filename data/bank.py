"""The results folder: banked results, which are kept, and a size-capped cache of large fits."""

import json
import logging
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import platformdirs
import xarray as xr
from filelock import FileLock

from data import chunks, schema
from data.errors import Refusal, StoreError
from data.store import as_text

Arrays = Mapping[str, np.ndarray]
log = logging.getLogger(__name__)


def gigabytes(variable: str, default_bytes: float) -> int:
    """A size in bytes, from an environment variable that gives it in GB."""
    text = os.environ.get(variable)
    try:
        return int(float(text) * 1e9 if text else default_bytes)
    except (ValueError, OverflowError):
        raise Refusal(f"{variable} must be a number of gigabytes, not {text!r}.") from None


@dataclass(frozen=True)
class Bank:
    """A folder that several processes may share. Hold `lock(key)` to write a key."""

    root: Path

    @classmethod
    def at(cls, folder: "str | os.PathLike[str] | Bank | None" = None) -> "Bank":
        """The given folder, else `EPS_RESULTS`, else the user's data folder."""
        if isinstance(folder, Bank):
            return folder
        chosen = folder or os.environ.get("EPS_RESULTS")
        return cls(
            Path(chosen or platformdirs.user_data_dir("eps-dashboard")).expanduser().resolve()
        )

    def lock(self, key: str) -> FileLock:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / f"{key}.lock")

    def result_path(self, key: str) -> Path:
        return self.root / "results" / f"{key}.zarr"

    def save_result(self, key: str, result: xr.Dataset) -> None:
        with chunks.staged(self.result_path(key)) as stage:
            chunks.write_zarr(result, stage)

    def load_result(self, key: str) -> xr.Dataset | None:
        """The whole result in memory; None if it is absent or damaged."""
        path = self.result_path(key)
        if not path.exists():
            return None
        try:
            with chunks.decoding(str(path)):
                result = chunks.open_zarr(path, consolidated=True).load()
                for name, variable in result.variables.items():
                    if chunks.lost_a_chunk(path / str(name), variable):
                        raise StoreError(f"{path} is missing a chunk of '{name}'.")
        except StoreError as damage:
            log.warning("A banked result is damaged and will be computed again: %s", damage)
            return None
        schema.check_format(result.attrs, str(path))
        variables = {
            name: xr.Variable(
                variable.dims,
                as_text(variable.values) if variable.dtype.kind == "T" else variable.values,
                variable.attrs,
            )
            for name, variable in result.variables.items()
        }
        coordinates = {name: variables.pop(name) for name in result.coords}
        return xr.Dataset(variables, coordinates, result.attrs)

    def cache_path(self, key: str) -> Path:
        return self.root / "cache" / key

    def load_arrays(self, key: str) -> Arrays | None:
        """A cached fit, memory-mapped; None if any of it has gone."""
        path = self.cache_path(key)
        try:
            contents = json.loads((path / "contents.json").read_text())
            os.utime(path)
            return {name: _mapped(path / name, *form) for name, form in contents.items()}
        except (OSError, ValueError):
            return None

    def save_arrays(self, key: str, pieces: Iterable[tuple[str, np.ndarray]]) -> Arrays:
        """Cache all of the pieces or none. Pieces of one name are joined along their first axis."""
        contents: dict[str, tuple[str, list[int]]] = {}
        with chunks.staged(self.cache_path(key)) as stage:
            stage.mkdir()
            for name, piece in pieces:
                if name in contents:
                    contents[name][1][0] += len(piece)
                dtype, _ = contents.setdefault(name, (piece.dtype.str, list(piece.shape)))
                with (stage / name).open("ab") as file:
                    np.ascontiguousarray(piece, dtype).tofile(file)
            (stage / "contents.json").write_text(json.dumps(contents))
            arrays = {name: _mapped(stage / name, *form) for name, form in contents.items()}
        self._trim_cache(keep=key)
        return arrays

    def _trim_cache(self, keep: str) -> None:
        """Evict the least recently used fits, until the cache is within `EPS_CACHE_GB`."""
        entries = []
        for entry in (self.root / "cache").glob("[!.]*"):
            with suppress(FileNotFoundError):  # another process may be trimming too
                status = entry.stat()
                entries.append((status.st_mtime, _size(str(entry), status.st_ino), entry))
        excess = sum(size for _, size, _ in entries) - gigabytes("EPS_CACHE_GB", 20e9)
        for _, size, entry in sorted(entries):
            if excess > 0 and entry.name != keep:
                shutil.rmtree(entry, ignore_errors=True)
                excess -= size


@lru_cache(maxsize=2**16)
def _size(entry: str, inode: int) -> int:
    """The bytes of a cached fit, which never changes once it is written."""
    return sum(file.stat().st_size for file in Path(entry).iterdir())


def _mapped(file: Path, dtype: str, shape: list[int]) -> np.ndarray:
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.memmap(file, dtype, "r", shape=tuple(shape)).view(np.ndarray)
