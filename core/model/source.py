"""Which model a store was made with, and whether it is on this machine. Loads no torch."""

import os
import re
from typing import NamedTuple

from data import Store, StoreError
from data.schema import FINAL_NORM_LAYER

# The variables from which a row's prompt can be made again, and those that add its prefix.
PROMPTS = ("query_id", "query_text")
PREFIXES = ("prefix_id", "prefix_text", "prefix_messages")
HUB_NAME = re.compile(r"(?=.{1,96}\Z)(\w+([.-]\w+)*/)?\w+([.-]\w+)*", re.ASCII)
REVISION = re.compile(r"(?=.{1,200}\Z)\w+([./+-]\w+)*", re.ASCII)


class ModelSource(NamedTuple):
    """A hub name or a folder, with its revision and its adapter if it has them."""

    name: str
    revision: str | None = None
    adapter: str | None = None
    adapter_revision: str | None = None
    given: bool = True  # by the user, and not by a store's attributes

    @classmethod
    def of(cls, store: Store, given: str | None = None) -> "ModelSource":
        """The model that the user gives, else the one that the store records. The store's adapter
        is applied to either, unless the given folder has one."""
        recorded = store.attrs.get("model")
        if given and (given == store.attrs.get("adapter") or _has_adapter(given)):
            return cls(given, _revision(store, "adapter", given))
        adapter = _recorded(store, "adapter") if store.attrs.get("adapter") else None
        of_adapter = _revision(store, "adapter", adapter) if adapter else None
        if given and recorded not in (None, given):
            return cls(given, None, adapter, of_adapter)
        name = given or _recorded(store, "model")
        return cls(name, _revision(store, "model", name), adapter, of_adapter, bool(given))

    @classmethod
    def is_at_hand(cls, store: Store) -> bool:
        """Whether the store's model is a folder here, or has its weights in the hub's cache."""
        from huggingface_hub import try_to_load_from_cache

        def has(name: str, revision: str | None, *files: str) -> bool:
            cached = (try_to_load_from_cache(name, file, revision=revision) for file in files)
            return _is_folder(name) or any(isinstance(path, str) for path in cached)

        try:
            name, revision, adapter, adapter_revision, _ = cls.of(store)
        except StoreError:
            return False
        return has(name, revision, "model.safetensors", "model.safetensors.index.json") and (
            not adapter or has(adapter, adapter_revision, "adapter_model.safetensors")
        )


def in_full(model: str) -> str:
    """A folder by its full path, as stores and results record it."""
    path = os.path.expanduser(model)  # noqa: PTH111
    return os.path.realpath(path) if os.path.isdir(path) else model  # noqa: PTH112


def pools_mean(store: Store) -> bool:
    """Whether a context is the mean over its prompt's tokens, and not the last of them."""
    return store.pooling("context").startswith("mean")


def is_normed(store: Store, layer: int) -> bool:
    """Whether the store's states at this layer were read after the model's final norm."""
    return store.attrs.get(FINAL_NORM_LAYER) == layer


def _recorded(store: Store, what: str) -> str:
    name = store.attrs.get(what)
    if isinstance(name, str) and (_is_folder(name) or HUB_NAME.fullmatch(name)):
        return name
    cause = f"'s {what}, {name!r:.80}, is no hub name or folder" if name else " records no model"
    raise StoreError(
        f"{store.name}{cause}. Give its hub name or folder: --set model=NAME to eps compute, or "
        "--model NAME to the other commands."
    )


def _revision(store: Store, what: str, name: str) -> str | None:
    """The hub's branch, tag or commit. A folder has none: what is recorded of one is a hash."""
    revision = str(store.attrs.get(f"{what}_revision") or "unknown")
    if revision == "unknown" or revision.startswith("xxh128:") or _is_folder(name):
        return None
    if not REVISION.fullmatch(revision):
        raise StoreError(
            f"{store.name}: '{what}_revision' is {revision!r:.80}, which is no branch, tag or "
            "commit. Correct that attribute."
        )
    return revision


def _has_adapter(name: str) -> bool:
    return os.path.isfile(os.path.expanduser(f"{name}/adapter_config.json"))  # noqa: PTH111, PTH113


def _is_folder(name: str) -> bool:
    """Unlike pathlib's, these calls never raise, whatever the text."""
    return os.path.isdir(os.path.expanduser(name))  # noqa: PTH111, PTH112
