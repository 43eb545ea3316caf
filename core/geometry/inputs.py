"""The checks that users' arrays pass on their way in."""

import array_api_compat
import numpy as np

from core.numerics.device import Array, namespace, to_numpy
from data.errors import Refusal


class NumericsError(Refusal):
    """The arrays that were given have no answer, or none that the arithmetic can vouch for."""


def real_array(values: Array, name: str, shape: tuple[int | str, ...]) -> Array:
    """`values` as a finite float32 or float64 array or tensor. A letter in `shape` is any size."""
    if array_api_compat.is_torch_array(values):
        values = values.detach()
    else:
        values = _rectangular(values, name)
    xp, found = namespace(values), tuple(values.shape)
    if len(found) != len(shape) or any(
        isinstance(size, int) and size != given for size, given in zip(shape, found, strict=True)
    ):
        wanted = ", ".join(map(str, shape))
        raise NumericsError(f"{name} must have the shape ({wanted}), not {found}.")
    if xp.isdtype(values.dtype, ("integral", "bool")):
        return xp.astype(values, xp.float64)
    if not xp.isdtype(values.dtype, "real floating"):
        raise NumericsError(f"{name} must hold real numbers, not {values.dtype}.")
    if xp.finfo(values.dtype).bits < 32:
        raise NumericsError(
            f"{name} is {values.dtype}, whose rounding hides the small directions. Compute it in "
            "float32, or convert it to float32 to accept that."
        )
    if not bool(xp.all(finite := xp.isfinite(values))):
        place = ", ".join(map(str, np.argwhere(~to_numpy(finite))[0]))
        raise NumericsError(f"{name}[{place}] is not finite (NaN or infinity). Leave it out.")
    return values


def _rectangular(values: Array, name: str) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise NumericsError(f"The rows of {name} differ in length. Give one shape.") from None


def host_array(values: Array, name: str, shape: tuple[int | str, ...]) -> np.ndarray:
    """The same checks, for something small: as float64 on the host."""
    return to_numpy(real_array(values, name, shape)).astype(np.float64)


def generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(whole_number(seed, "seed", 0))


def whole_number(value: int, name: str, least: int, most: float = np.inf) -> int:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        span = f"of at least {least}" if most == np.inf else f"from {least} to {most}"
        raise NumericsError(f"{name} must be a whole number {span}, not {value!r}.")
    return int(value)
