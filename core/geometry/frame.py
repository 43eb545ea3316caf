"""A frame: the mean and covariance of reference activations, in which directions are compared."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from core.numerics.device import Array, Device, to_numpy
from data.errors import StoreError
from data.staging import staged

ARRAYS = ("mean", "sigma_sqrt", "sigma_inv_sqrt", "null_basis", "spectrum")


@dataclass(frozen=True, eq=False)
class Frame:
    """All arrays are float32, of the same kind and on the same device as the activations.

    `sigma_sqrt` and `sigma_inv_sqrt` (d, d) are the symmetric roots of the shrunk covariance Σ;
    where Σ is singular, the second is a pseudo-inverse. `null_basis` is (d, m) and orthonormal,
    or None. `spectrum` (d,) holds Σ's eigenvalues, falling. `id` is a hash of the rows, in any
    order, and of the settings, so the same fit has the same id on every platform.
    """

    mean: Array
    sigma_sqrt: Array
    sigma_inv_sqrt: Array
    null_basis: Array | None
    spectrum: Array
    estimator_meta: dict[str, Any]
    id: str

    def __post_init__(self) -> None:
        for name in ARRAYS:
            if isinstance(array := getattr(self, name), np.ndarray):
                array.setflags(write=False)

    def __repr__(self) -> str:
        meta = self.estimator_meta
        return f"<Frame {self.id}: {meta['n']:,} rows of width {self.dim:,}, {meta['n_null']} null>"

    @property
    def dim(self) -> int:
        return len(self.mean)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The whole frame as plain host arrays."""
        held = {name: getattr(self, name) for name in ARRAYS}
        about = json.dumps({"estimator_meta": self.estimator_meta, "id": self.id})
        arrays = {name: to_numpy(array) for name, array in held.items() if array is not None}
        return arrays | {"about": np.frombuffer(about.encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], device: str = "cpu") -> "Frame":
        put = Device.named(device).at("float32").put
        held = {name: put(arrays[name]) for name in ARRAYS if name in arrays}
        return cls(**{"null_basis": None} | held | json.loads(arrays["about"].tobytes()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz file, whole or not at all."""
        if Path(path).is_dir():
            raise StoreError(f"{path} is a folder. Name a file to save the frame in.")
        with staged(Path(path)) as stage, stage.open("wb") as file:
            np.savez(file, allow_pickle=False, **self.to_arrays())

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "cpu") -> "Frame":
        try:
            with Path(path).open("rb") as file:
                return cls.from_arrays(np.lib.npyio.NpzFile(file), device)
        except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise StoreError(
                f"Cannot read a frame from {path} ({error}). Give a file that Frame.save wrote."
            ) from error
