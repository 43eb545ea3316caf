"""Content hashes of a store's variables, remembered under their files' sizes and times."""

import json
import time
from pathlib import Path
from typing import Any

import xxhash

from data import chunks
from data.bank import Bank
from data.errors import StoreError
from data.store import Store, as_text

# A file written this recently may change again without its time changing.
CLOCK_TICK_SECONDS = 0.05


def digest(value: Any) -> str:
    """A short stable hash of anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def file_states(folder: Path) -> list[tuple[str, int, int, int]]:
    """Each file's path, size and times. The change time also catches an edit that hides itself."""
    files = ((str(file), file.stat()) for file in folder.rglob("*"))
    return sorted((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in files)


def remembered_hash(store: Store, name: str, layer: int, bank: Bank) -> str | None:
    """The hash of a variable at a layer, if its files are as they were when it was last hashed."""
    memo = _memo_path(store, name, layer, bank)
    return (memo.read_text() or None) if memo.exists() else None


def content_hash(store: Store, name: str, layer: int, bank: Bank) -> str:
    """The hash of a variable's values at a layer, whatever its chunks and order of dimensions."""
    if remembered := remembered_hash(store, name, layer, bank):
        return remembered
    _check_attachment(store, name, bank)
    newest = max(changed for *_, changed in file_states(store.folder_of(name))) / 1e9
    if abs(time.time() - newest) < CLOCK_TICK_SECONDS:
        time.sleep(CLOCK_TICK_SECONDS)
    memo = _memo_path(store, name, layer, bank)
    found = _hash_values(store.reopened(), name, layer)
    if memo != _memo_path(store, name, layer, bank):
        raise StoreError(f"{store.name}: '{name}' is being written. Try again once it is whole.")
    with chunks.staged(memo) as stage:
        stage.write_text(found)
    return found


def _memo_path(store: Store, name: str, layer: int, bank: Bank) -> Path:
    position = store.layer_index(layer) if store.is_state(name) else None
    files = file_states(store.folder_of(name))
    if name in store.attached:  # so that it is checked again whenever the rows may have changed
        files += file_states(store.path / "context")
    return bank.root / "hashes" / digest([files, position])


def _check_attachment(store: Store, name: str, bank: Bank) -> None:
    """An attachment names rows by position, so it holds only for the rows that it was made for."""
    source = store.attached.get(name)
    if source and source.context_hash != content_hash(store, "context", source.layer, bank):
        raise StoreError(
            f"The rows of {store.name} have changed since '{name}' was attached. Attach it again "
            f"with --overwrite, or delete {source.path}."
        )


def _hash_values(store: Store, name: str, layer: int) -> str:
    if not store.is_state(name):
        values = store.column(name)
        return digest([values.dtype.kind in "fiu", as_text(values).tolist()])
    hasher = xxhash.xxh3_128()
    for start, block in store.blocks(name, layer):
        if start == 0:
            hasher.update(f"{block.dtype}{block.shape[1:]}".encode())
        hasher.update(block.data)
    return hasher.hexdigest()
