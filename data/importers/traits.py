"""Trait directions from a folder of `<trait>.pt` files, each a dict of `trait`, `r_b`, `layers`."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data import chunks
from data.errors import StoreError


def read_traits(folder: Path, layers: Sequence[int], width: int) -> dict[str, np.ndarray]:
    """Each trait's float32 (len(layers), width) directions, at their stored length."""
    traits: dict[str, np.ndarray] = {}
    for path in sorted(folder.glob("[!.]*.pt")):
        name, directions = _trait(path, layers, width)
        if traits.setdefault(name, directions) is not directions:
            raise StoreError(f"{path} is a second file for the trait {name!r}. Keep one.")
    if not traits:
        raise StoreError(f"{folder} holds no <trait>.pt file. Name the folder that does.")
    return traits


def load_tensors(path: Path, fields: Sequence[str]) -> dict[str, Any]:
    """A saved dict of tensors, numbers and text that has these fields. Runs no saved code."""
    import torch

    with chunks.decoding(str(path)):
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # whose message advises loading it unsafely
            raise StoreError(
                f"{path} is damaged, or holds more than tensors, numbers and text. "
                "Save it again with only those."
            ) from None
    if not isinstance(saved, dict) or not set(fields) <= set(saved):
        raise StoreError(f"{path} is not a dict of {', '.join(fields)}. Move it elsewhere.")
    return saved


def _trait(path: Path, layers: Sequence[int], width: int) -> tuple[str, np.ndarray]:
    saved = load_tensors(path, ("trait", "r_b", "layers"))
    with chunks.decoding(str(path)):
        directions = saved["r_b"].detach().float().numpy()
        held = [int(layer) for layer in saved["layers"]]
    if directions.shape != (len(set(held)), width) or len(held) != len(directions):
        raise StoreError(
            f"{path}: 'r_b' has shape {directions.shape}, and needs one row of width {width:,} for "
            f"each of its {len(set(held))} distinct layers. Use the traits of this store's model."
        )
    if missing := sorted(set(layers) - set(held)):
        raise StoreError(f"{path} has no layer {missing[0]}. Import only the layers that it has.")
    return str(saved["trait"]), directions[[held.index(layer) for layer in layers]]
