"""A fitted map as an object: it predicts, and is saved and loaded."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property

import numpy as np
import xarray as xr
from array_api_compat import is_torch_array

from core.numerics.device import Array, Device, namespace
from core.numerics.nonlinear.saved_maps import RULES, Rule
from core.numerics.row_array import spans
from data import Refusal
from data.importers.saved_map import SavedMap


class FittedMap:
    """A map from an arm's input to the answer, in the store's own coordinates.

    `core.fit` and `core.load_map` make one.

    Attributes
    ----------
    map
        The rung, such as "ridge" or "mlp", or the name of an imported map.
    arm
        The input that it reads. That of "stitch" is prefix end and bare query side by side.
    layer
        The block whose states it reads and predicts.
    """

    def __init__(self, saved: SavedMap, held_out: Callable[[], xr.DataArray] | None = None) -> None:
        self._saved, self._held_out = saved, held_out
        self._rules: dict[Device, Rule] = {}
        self.map, (self.arm, self.layer) = saved.name, saved.site

    def __repr__(self) -> str:
        return f"FittedMap(map={self.map!r}, arm={self.arm!r}, layer={self.layer})"

    def __reduce__(self) -> tuple[type, tuple[SavedMap]]:
        return FittedMap, (self._saved,)

    @cached_property
    def _widths(self) -> tuple[int, int]:
        return self._saved.widths

    def predict(self, x: Array) -> Array:
        """The predicted answers.

        Parameters
        ----------
        x
            Inputs (..., d), as a NumPy array or a torch tensor of any precision.

        Returns
        -------
        array
            (..., d) in float64. For a tensor, a tensor on its device, in float32 unless it is
            float64, through which gradients flow.

        Examples
        --------
        >>> core.fit("planted").predict(np.zeros((3, 24))).shape
        (3, 24)
        """
        tensor, (reads, writes) = is_torch_array(x), self._widths
        x = x if tensor else np.asarray(x)
        xp, device = namespace(x), Device.of(x).at("float64")
        if x.shape[-1:] != (reads,) or not xp.isdtype(x.dtype, ("real floating", "integral")):
            raise Refusal(
                f"This map reads real numbers of shape (..., {reads}), and was given {x.dtype} of "
                f"shape {tuple(x.shape)}. Give {self.arm} states of layer {self.layer}."
            )
        if device not in self._rules:
            origins = np.zeros(reads), np.zeros(writes)
            # Weights that were made in inference mode would refuse later gradients.
            with xp.inference_mode(False) if tensor else nullcontext():
                self._rules[device] = RULES[self._saved.kind](self._saved.weights, *origins, device)
        rows = xp.reshape(x, (-1, reads))
        predicted = device.zeros(len(rows), writes)
        for span in spans(len(rows)):
            block = xp.astype(rows[span], xp.float64)
            if not xp.all(xp.isfinite(block)):
                raise Refusal("The inputs hold values that are not finite. Leave those rows out.")
            predicted[span] = self._rules[device](block)
        predicted = xp.reshape(predicted, (*x.shape[:-1], writes))
        return predicted.float() if tensor and x.dtype != xp.float64 else predicted

    def held_out(self) -> xr.DataArray:
        """(row, dim): each store row's answer as predicted by the fold that holds it out.

        Rows that no fold scores are NaN. The coordinate `fold` gives each row's fold, or -1.
        """
        if self._held_out is None:
            raise Refusal("A loaded map has no store. Call `core.fit` for held-out predictions.")
        return self._held_out()

    @property
    def weight(self) -> np.ndarray:
        """(d, d) of a linear map: answer = weight @ x + bias."""
        return self._affine("weight")

    @property
    def bias(self) -> np.ndarray:
        """(d,) of a linear map: answer = weight @ x + bias."""
        return self._affine("bias")

    def _affine(self, name: str) -> np.ndarray:
        if self._saved.kind != "ridge" or f"ridge+{self.map}" in RULES:
            raise AttributeError(f"The {self.map} map is not linear, so it has no {name}.")
        return self._saved.weights[name].copy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, for `core.load_map` or `eps import map`."""
        self._saved.write(path)


def load_map(path: str | os.PathLike[str]) -> FittedMap:
    """Load a map that `FittedMap.save` wrote. It needs no store, and runs no saved code.

    Parameters
    ----------
    path
        The safetensors file.

    Returns
    -------
    FittedMap
        The map, which predicts as it did. It has no held-out predictions.

    Examples
    --------
    >>> core.fit("planted").save("map.safetensors")
    >>> core.load_map("map.safetensors").weight.shape
    (24, 24)
    """
    return FittedMap(SavedMap.read(path))
