"""Everything in a user's array files, sorted into states, columns of the rows, and the rest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data import limits, schema
from data.errors import StoreError
from data.importers.array_tables import ROW_KEYS
from data.importers.formats import array_names
from data.importers.formats.array_names import BATCH_WORDS, STATE
from data.importers.formats.values import NoArray
from data.importers.saved_arrays import ArrayFile, SavedArray

LAYER_LISTS = ("layers", "layer")
ROW_FIELDS = (*ROW_KEYS, "eval_only")
Batch = tuple[int, ...]


class Piece(NamedTuple):
    """A state in one file. Its `layers` are those that its name or its file states, if any."""

    array: SavedArray
    batch: Batch
    layers: list[int] | None
    is_named: bool  # for its one layer, so that it may be left out

    def __str__(self) -> str:
        return f"'{self.array.name}' in {self.array.file.path.name}"


class Contents:
    """`states` and `columns` are by name, and their pieces in the order of the files' numbers."""

    def __init__(self, paths: Sequence[Path], rename: Mapping[str, str], scratch: Path | None):
        self.rename, self.renamed = rename, set[str]()  # and those of its keys that were met
        self.states: dict[str, list[Piece]] = defaultdict(list)
        self.columns: dict[str, dict[Batch, np.ndarray]] = defaultdict(dict)
        self.others: dict[str, str] = {}  # why each is neither
        self.listed: list[int] | None = None  # by a file that has no state
        parts = {path: array_names.file_parts(path.stem) for path in paths}
        self._totals = {array_names.stated_total(path.stem) for path in paths} - {0}
        shared = Counter(stem for stem, *_ in parts.values())
        for path in sorted(paths, key=lambda path: parts[path][2]):
            stem, layer, batch = parts[path]
            # answer_t2 and top_5 are names, unless they count as context_0 and context_1 do.
            counts = stem in schema.STATES or shared[stem] > 1
            if batch and not (counts and re.search(rf"[_.-]\d|{BATCH_WORDS}", path.stem.lower())):
                stem = array_names.without_layer(path.stem)[0]
            self._add(ArrayFile(path, scratch), stem, layer, batch)
        for name in (name for name in schema.REQUIRED if name not in self.states):
            found = [*self.states, *self.columns, *self.others]
            why = (
                f" A state is floating-point and (rows, d) at each layer, and '{name}' is not."
                if name in self.others
                else ""
            )
            raise StoreError(
                f"No array of states is named '{name}'. The files have: "
                f"{', '.join(found[:40]) or 'none'}.{why} Say which it is with --rename "
                f"NAME={name}."
            )

    def layers(self, given: Sequence[int] | None) -> list[int]:
        """Those that are given, else those that the files state."""
        pieces = self.states["context"]
        named = {layer for piece in pieces for layer in piece.layers or ()}
        whole = (
            piece.layers for own in self.states.values() for piece in own if not piece.is_named
        )
        stated = next((one for one in whole if one and named <= set(one)), sorted(named))
        if given and self.listed and list(given) != self.listed:
            raise StoreError(
                f"A file lists the layers {self.listed}, not {list(given)}. Omit --layers."
            )
        if not (layers := list(given or self.listed or stated)):
            raise StoreError(
                "The files do not say which layers they hold. Give --layers, counted from 0."
            )
        limits.check_sizes({"layer": len(layers)}, "The source")
        return layers

    def batches(self) -> list[Batch]:
        return sorted({piece.batch for piece in self.states["context"]})

    def gaps(self) -> Iterator[str]:
        """Numbered files that seem to be missing."""
        runs = defaultdict(list)
        for batch in filter(None, self.batches()):
            runs[batch[:-1]].append(batch[-1])
        for numbers in runs.values():
            steps = np.diff(numbers)
            if len(self._totals) == 1 and len(numbers) < (total := min(self._totals)):
                yield f"{total - len(numbers):,} of the {total:,} numbered files: they are absent"
            elif len(set(steps)) > 1:
                before, after = numbers[steps.argmax() :][:2]
                yield f"any file between those numbered {before} and {after}: there is none"

    def _add(self, file: ArrayFile, stem: str, file_layer: int | None, batch: Batch) -> None:
        lists = [key for key in file.arrays if self._name(key) in LAYER_LISTS]
        listed = _layer_list(file, lists[0]) if lists else None
        keys = {
            key: self._parsed(key, file.path.stem, stem) for key in file.arrays if key not in lists
        }
        # In context.pt, a key need not say so again.
        is_plain = not any(
            name and STATE.fullmatch(name) and _is_state(file, key)
            for key, (name, _) in keys.items()
        )
        own = self._name(stem) if is_plain and STATE.fullmatch(self._name(stem)) else None
        has_states = False
        for key, (name, layer) in keys.items():
            saved, array = file.arrays[key], SavedArray(file, key)
            if isinstance(saved, NoArray):
                self._leave_out(name or key, saved.why, file.path, own if not name else None)
            elif _is_state(file, key) and (own or STATE.fullmatch(name)):
                _check_site(key, file.path)
                layer = file_layer if layer is None else layer
                layers = listed if layer is None else [layer]
                self.states[own or name].append(Piece(array, batch, layers, layer is not None))
                has_states = True
            elif len(array.shape) == 1 and name:
                own_name = name if layer is None or name in ROW_FIELDS else self._name(key)
                self._add_column(own_name, batch, array)
            else:
                self.others[name or key] = f"it is no state, and has the shape {array.shape}"
        self.listed = listed if listed and not has_states else self.listed

    def _name(self, given: str) -> str:
        self.renamed |= {given} & self.rename.keys()
        return self.rename.get(given, given.lower())

    def _parsed(self, key: str, whole_stem: str, stem: str) -> tuple[str, int | None]:
        """The store's name for an array, and the layer that its key states."""
        for whole in (f"{whole_stem}/{key}", f"{stem}/{key}", key):
            if whole in self.rename:
                self.renamed.add(whole)
                name, layer = array_names.without_layer(self.rename[whole])
                return name, self._parts(key)[1] if layer is None else layer
        return (self._name(stem), None) if key == whole_stem else self._parts(key)

    def _parts(self, key: str) -> tuple[str, int | None]:
        parts = [array_names.without_layer(part) for part in key.split("/")]
        names = [self._name(name) for name, _ in parts if name]
        layer = next((layer for _, layer in parts if layer is not None), None)
        states = [name for name in names if STATE.fullmatch(name) or name in ROW_FIELDS]
        return states[0] if states else "_".join(names), layer

    def _add_column(self, name: str, batch: Batch, array: SavedArray) -> None:
        """The files of several states or layers may each repeat it."""
        values = np.array(array.take())
        first = self.columns[name].setdefault(batch, values)
        if first is not values and repr(first.tolist()) != repr(values.tolist()):
            raise StoreError(
                f"'{name}' in {array.file.path} differs from that of another file, so their rows "
                "may differ too. Use the files of one run, or give one another name with --rename "
                f"{array.file.path.stem}/{array.name}=NAME."
            )

    def _leave_out(self, name: str, why: str, path: Path, state: str | None) -> None:
        if state or name in (*ROW_FIELDS, *schema.STATES):
            raise StoreError(
                f"{path}: '{state or name}' cannot be read, as {why}. Save one value for each row, "
                "and pool states over their tokens first."
            )
        self.others[name] = why


def _is_state(file: ArrayFile, key: str) -> bool:
    if isinstance(file.arrays[key], NoArray):
        return False
    array = SavedArray(file, key)
    return len(array.shape) > 1 and array.dtype.kind == "f"


def _check_site(key: str, path: Path) -> None:
    for part in key.split("/"):
        if re.search(r"hook_|\.\d+\.", part) and array_names.block_of(part) is None:
            raise StoreError(
                f"{path}: '{part}' is not the output of a block. Save hook_resid_post alone, or "
                "name it as a layer with --rename."
            )


def _layer_list(file: ArrayFile, key: str) -> list[int]:
    """A number, a list, or a column that says the same on every row."""
    array = SavedArray(file, key)
    values = [] if isinstance(file.arrays[key], NoArray) else np.atleast_1d(array.take()).tolist()
    if values and all(value == values[0] for value in values):
        values = values[0] if isinstance(values[0], list) else values[:1]
    blocks = [array_names.block_of(str(value).removesuffix(".0")) for value in values]
    if not blocks or None in blocks or len(set(blocks)) < len(blocks):
        raise StoreError(
            f"{file.path}: '{key}' is {values!r:.60}. It must list distinct blocks, from 0. "
            f"If it is something else, give it another name with --rename {key}=NAME."
        )
    return [block for block in blocks if block is not None]
