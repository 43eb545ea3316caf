"""Where arithmetic runs. Numerics are written once, on the array API: NumPy or torch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import array_api_compat
import array_api_compat.numpy as numpy_api
import numpy as np
import scipy.sparse

from data.errors import Refusal

Array = Any  # a NumPy array or a torch tensor
Precision = Literal["float32", "float64"]


class DeviceFull(Refusal):
    """A GPU has too little memory. Unlike other refusals, it says nothing about the rows."""


def namespace(*arrays: Array) -> Any:
    """The array API module of these arrays."""
    if isinstance(arrays[0], np.ndarray):
        return numpy_api
    return array_api_compat.array_namespace(*arrays)


def to_numpy(array: Array) -> np.ndarray:
    if array_api_compat.is_torch_array(array):
        return array.detach().cpu().numpy()
    return np.asarray(array)


def copied(values: Array) -> Array:
    """A contiguous copy, where it is. Anything but a tensor becomes a NumPy array."""
    if array_api_compat.is_torch_array(values):
        return values.detach().reshape(-1).clone().reshape(values.shape)
    return np.array(values, order="C")


def concatenated(parts: list[Array]) -> Array:
    """End to end along their first axis, beside the first."""
    if len(parts) == 1:
        return parts[0]
    if all(map(array_api_compat.is_torch_array, parts)):
        return namespace(parts[0]).concat([part.to(parts[0].device) for part in parts])
    return np.concatenate([to_numpy(part) for part in parts])


def like(values: Array, reference: Array) -> Array:
    """`values` beside `reference`: on its device and, if floating, at its precision."""
    return Device.of(reference).put(values)


@dataclass(frozen=True)
class Device:
    """`cpu` computes in NumPy. `cuda`, `cuda:N` and `torch:cpu` compute in torch."""

    name: str = "cpu"
    precision: Precision = "float64"

    @classmethod
    def named(cls, name: str) -> "Device":
        """Resolve a user's choice. `auto` is a GPU where there is one."""
        if name in ("cpu", "torch:cpu"):
            return cls(name)
        gpus = gpu_count()
        if name == "auto":
            return cls("cuda" if gpus else "cpu")
        known = ["cuda", *(f"cuda:{index}" for index in range(gpus))] if gpus else []
        if name not in known:
            choices = ", ".join(["auto", "cpu", *known])
            raise Refusal(f"There is no device {name!r} on this machine. Choose from: {choices}.")
        return cls(name)

    @classmethod
    def of(cls, array: Array) -> "Device":
        precision: Precision = "float32" if _is_float32(array.dtype) else "float64"
        if not array_api_compat.is_torch_array(array):
            return cls("cpu", precision)
        return cls("torch:cpu" if array.device.type == "cpu" else str(array.device), precision)

    @property
    def torch_name(self) -> str:
        """The device as torch names it, for work that always runs in torch."""
        return self.name.removeprefix("torch:")

    @property
    def is_cpu(self) -> bool:
        return self.torch_name == "cpu"

    @property
    def xp(self) -> Any:
        if self.name == "cpu":
            return numpy_api
        import array_api_compat.torch as torch_api

        return torch_api

    @property
    def free_bytes(self) -> float:
        """What a GPU has free, counting torch's idle reserve. A CPU has no limit of its own."""
        if not self.name.startswith("cuda"):
            return math.inf
        from torch import cuda

        idle = cuda.memory_reserved(self.name) - cuda.memory_allocated(self.name)
        return cuda.mem_get_info(self.name)[0] + idle

    @property
    def uses_tf32(self) -> bool:
        """Whether this process has let a GPU cut the factors of float32 products to 10 bits."""
        if not self.name.startswith("cuda"):
            return False
        from torch.backends import cuda

        return cuda.matmul.fp32_precision == "tf32"

    @contextmanager
    def refusing_when_full(self) -> Iterator[None]:
        """Turn a GPU's running out of memory into a message that names the remedies."""
        if self.name == "cpu":
            yield
            return
        import torch

        try:
            yield
        except torch.OutOfMemoryError:
            raise DeviceFull(
                f"The device {self.name} ran out of memory. Free some of it, set EPS_MEMORY_GB to "
                "a few GB less than it has free, or use the device cpu."
            ) from None

    def at(self, precision: Precision) -> "Device":
        return replace(self, precision=precision)

    def put(self, values: Array) -> Array:
        """Move here. Floating values take this precision; indices and masks keep their type."""
        if self.name == "cpu" or not array_api_compat.is_torch_array(values):
            values = to_numpy(values)
            if values.dtype.kind == "f":
                values = values.astype(self.precision, copy=False)
            if self.name == "cpu":
                return values
            values = np.require(values, requirements=["C", "W"])
            values = self.xp.asarray(values, device=self.torch_name)
        tensor = values.to(self.torch_name)  # `asarray` would drop its gradient in older torch
        return tensor.to(getattr(self.xp, self.precision)) if tensor.is_floating_point() else tensor

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, self.precision), device=self.torch_name)

    def eye(self, size: int) -> Array:
        return self.xp.eye(size, dtype=getattr(self.xp, self.precision), device=self.torch_name)


@cache
def _is_float32(dtype: object) -> bool:
    return "float32" in str(dtype)


@cache
def gpu_count() -> int:
    from importlib.metadata import version

    if version("torch").endswith("+cpu"):  # spares the seconds that importing torch takes
        return 0
    import torch

    # A card can be counted and yet be unusable, as under a driver that is too old.
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def sum_by(values: Array, codes: Array, n_codes: int) -> Array:
    """Sums (n_codes, d) of the rows of `values` (n, d) that share a code."""
    if isinstance(values, np.ndarray):
        ones = np.ones(len(codes), values.dtype)
        members = scipy.sparse.csc_array(
            (ones, codes, np.arange(len(codes) + 1)), (n_codes, len(codes))
        )
        members.check_format()  # or a code out of range would write outside the sums
        return members @ values
    # Unlike index_add_, this adds in the same order on every run.
    sums = Device.of(values).zeros(n_codes, values.shape[1])
    return sums.index_put_((like(codes, values),), values, accumulate=True)


def add_by(totals: Array, values: Array, codes: np.ndarray) -> None:
    """Add each row of `values` to the row of `totals` that its code names."""
    present, compact = np.unique(codes, return_inverse=True)
    totals[like(present, totals)] += sum_by(values, compact, len(present))


def column_dots(first: Array, second: Array) -> Array:
    """(k,): the product of each column of `first` (n, k) with that of `second`."""
    if isinstance(first, np.ndarray):
        return np.einsum("ij,ij->j", first, second)
    return (first * second).sum(0)


def squared_norms(rows: Array) -> np.ndarray:
    """‖row‖² of each row, as float64 on the host."""
    return to_numpy(namespace(rows).einsum("ij,ij->i", rows, rows)).astype(np.float64)
