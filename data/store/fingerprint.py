"""Content hashes of a store's variables, remembered under their files' sizes and times."""

import json
import threading
import time
from typing import Any

import xxhash
from cachetools import LRUCache

from data import schema
from data.errors import StoreError
from data.results.bank import Bank
from data.store.store import Store
from data.text import as_text
from data.zarr_io.files import files_at
from data.zarr_io.group import open_group
from data.zarr_io.location import InMemory, Location
from data.zarr_io.memory import HeldGroup

# A file written this recently may change again without its time changing.
CLOCK_TICK_SECONDS = 0.05
_held_hashes: LRUCache[tuple[Any, ...], str] = LRUCache(4096)
_held_lock = threading.Lock()


def digest(value: Any) -> str:
    """A short stable hash of anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def file_states(location: Location) -> list[Any]:
    """The state of each file of a store or an attachment."""
    if isinstance(location, InMemory):
        return [held.survey().stamp for held in HeldGroup(location.dataset).arrays.values()]
    files = files_at(location)
    with files.reading(str(location)):
        if files.listable:
            return files.everything()
        return [stored.survey().stamp for stored in open_group(location).arrays.values()]


def remembered_hash(store: Store, name: str, layer: int, bank: Bank) -> str | None:
    """The hash of a variable at a layer, if its files are as they were when it was last hashed."""
    if store.in_memory:
        return content_hash(store, name, layer, bank)
    return bank.load_hash(_memo(store, name, _stamp(store, name, layer)))


def content_hash(store: Store, name: str, layer: int, bank: Bank) -> str:
    """The hash of a variable's values at a layer, whatever its chunks and order of dimensions.

    From then on, `store` refuses to read that variable if its files change.
    """
    key = name, layer if store.is_state(name) else None
    if store.in_memory and name not in store.attached:
        if key not in store.hashed:
            store.check_tables()
            store.hashed[key] = store.survey(*key).stamp
        return _hash_held(store, name, layer, store.hashed[key])
    survey = store.survey(*key)
    store.hashed[key] = survey.stamp
    memo = _memo(store, name, survey.stamp)
    if remembered := bank.load_hash(memo):
        return remembered
    check_attachment(store, name, bank)
    if abs(time.time() - survey.changed) < CLOCK_TICK_SECONDS:
        time.sleep(CLOCK_TICK_SECONDS)
    fresh = store.reopened()
    fresh.hashed[key] = survey.stamp
    fresh.check_tables()
    return bank.save_hash(memo, lambda: _hash_values(fresh, name, layer))


def own_traits_hash(store: Store, bank: Bank) -> str:
    """Of the traits that the store has without its attachments, at all layers."""
    bare = store.bare()
    names = [name for name in ("trait", "traits") if name in bare]
    return digest([content_hash(bare, name, one, bank) for name in names for one in bare.layers])


def _hash_held(store: Store, name: str, layer: int, stamp: str) -> str:
    """A Dataset's hashes are remembered in this process alone."""
    key = stamp, name
    with _held_lock:
        if key not in _held_hashes:
            fresh = store.reopened()
            fresh.hashed = dict(store.hashed)
            _held_hashes[key] = _hash_values(fresh, name, layer)
        return _held_hashes[key]


def _stamp(store: Store, name: str, layer: int) -> str:
    return store.survey(name, layer if store.is_state(name) else None).stamp


def _memo(store: Store, name: str, stamp: str) -> str:
    """The name under which a hash is remembered."""
    stamps = [stamp]
    if source := store.attached.get(name):  # so that it is checked again if the store changes
        own = store.bare()
        stamps += [_stamp(own, one, source.layer) for one in source.hashes if one in own]
        if source.traits_hash and "traits" in own:
            stamps += [own.stored(part).survey().stamp for part in ("trait", "traits")]
    return digest(stamps)


def check_attachment(store: Store, name: str, bank: Bank) -> None:
    """Refuse an attached variable if what it was made for has changed in the store."""
    if (source := store.attached.get(name)) is None:
        return
    own = store.bare()
    for needed, then in source.hashes.items():
        if needed in own and then != content_hash(own, needed, source.layer, bank):
            what = {"context": "rows", "answer": "answers"}.get(needed, f"values of '{needed}'")
            remedy = f"Attach it again with --overwrite, or delete {source.path}"
            if source.traits_hash:  # new traits join these, and so cannot replace them
                remedy = f"Move {source.path} away, which holds them, and add them again"
            raise StoreError(
                f"The {what} of {store.name} have changed since '{name}' was attached. {remedy}."
            )
    if source.traits_hash and source.traits_hash != own_traits_hash(store, bank):
        raise StoreError(
            f"The traits of {store.name} have changed since others were added to them. Move "
            f"{source.path} away, which holds those, and add them again."
        )


def _hash_values(store: Store, name: str, layer: int) -> str:
    is_large = name in schema.DICTIONARY
    if not (is_large or store.is_state(name)):
        values = store.column(name)
        return digest([values.dtype.kind in "fiu", as_text(values).tolist()])
    hasher = xxhash.xxh3_128()
    for start, block in store.slabs(name) if is_large else store.blocks(name, layer):
        if start == 0:
            hasher.update(f"{block.dtype}{block.shape[1:]}".encode())
        hasher.update(block.data)
    return hasher.hexdigest()
