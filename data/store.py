"""An open store: lazy access to its variables, each checked as it is read."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from data import attachments, chunks, schema
from data.errors import StoreError

BLOCK_BYTES = 64 * 2**20
DEMO_PATH = Path(__file__).parent / "demo" / "demo.zarr"


def open_store(
    source: "str | os.PathLike[str] | Store", results: str | os.PathLike[str] | None = None
) -> "Store":
    """Open a zarr store, or the built-in `demo` or `planted`. Reads no activation.

    It comes with the attachments that lie beside it or in the `results` folder.
    """
    if isinstance(source, Store):
        path, name = source.path, source.name
    elif source == "planted":
        from data.demo.planted import planted_path

        path, name = planted_path(), "planted"
    elif source == "demo":
        path, name = DEMO_PATH, "demo"
    else:
        path, name = Path(source).expanduser().resolve(), ""
    attached = attachments.paths_for(path, results)
    if isinstance(source, Store) and not attached and not source.attached:
        return source
    store = Store(path, name, attached)
    store.check_tables()
    return store


class Store:
    """The variables of one zarr store. `dataset` is all of it, as dask-backed xarray."""

    def __init__(self, path: Path, name: str | None = None, attached: Sequence[Path] = ()) -> None:
        if not chunks.is_zarr(path):
            cause = "is not a zarr store" if path.exists() else "does not exist"
            raise StoreError(f"{path} {cause}. Give a store's folder, or 'demo' or 'planted'.")
        self.path = path
        self.name = name or path.name
        self._attachment_paths = attached
        self.attached: dict[str, attachments.Attachment] = {}  # by the name of the variable
        with chunks.decoding(self.name):
            self._lazy = chunks.open_zarr(path)
            if "layer" in self:
                self._check_chunks("layer")
            schema.check_layout(self._lazy, self.name)
        if attached:
            self._lazy, self.attached = attachments.with_attachments(self._lazy, attached)
            schema.check_layout(self._lazy, self.name)
        self._columns: dict[str, np.ndarray] = {}
        self.layers = [int(layer) for layer in self.column("layer")]

    def __repr__(self) -> str:
        return f"<Store {self.name}: {self.describe()}>"

    def __contains__(self, name: str) -> bool:
        return name in self._lazy.variables

    def reopened(self) -> "Store":
        """The store as it is on disk now."""
        return Store(self.path, self.name, self._attachment_paths)

    def folder_of(self, name: str) -> Path:
        """Where a variable's files are: in the store, or in an attachment."""
        return (self.attached[name].path if name in self.attached else self.path) / name

    def describe(self) -> str:
        layers = ", ".join(map(str, self.layers))
        return f"{self.n_rows:,} rows of width {self.dim:,}, at layer {layers}"

    @cached_property
    def dataset(self) -> xr.Dataset:
        options: dict[str, Any] = {"chunks": {}, "create_default_indexes": True}
        stored = chunks.open_zarr(self.path, **options)
        return attachments.with_attachments(stored, self._attachment_paths, **options)[0]

    @property
    def attrs(self) -> dict[str, Any]:
        return self._lazy.attrs

    @property
    def sizes(self) -> dict[str, int]:
        return {str(dim): size for dim, size in self._lazy.sizes.items()}

    @property
    def n_rows(self) -> int:
        return self.sizes["row"]

    @property
    def dim(self) -> int:
        return self.sizes["dim"]

    @property
    def variables(self) -> list[str]:
        return sorted(map(str, self._lazy.variables))

    @property
    def headline_layer(self) -> int:
        stated = self.attrs.get("headline_layer")
        return int(stated) if stated in self.layers else sorted(self.layers)[len(self.layers) // 2]

    @property
    def targets(self) -> list[str]:
        """`answer`, and the other poolings beside it."""
        return [
            name for name in self.variables if name.startswith("answer") and self.is_state(name)
        ]

    @property
    def row_variables(self) -> list[str]:
        """The 1-D variables that `row_values` can give for each row."""
        joinable = [(table,) for table in schema.TABLES if table == "row" or f"{table}_id" in self]
        return [name for name in self.variables if self._variable(name).dims in joinable]

    def is_state(self, name: str) -> bool:
        return schema.is_state(self._lazy, name)

    def pooling(self, name: str) -> str:
        """How a state was pooled over tokens, in the store's own words."""
        return str(self._variable(name).attrs.get("pooling", "not recorded"))

    def column(self, name: str) -> np.ndarray:
        """A whole variable that is not a state. Text comes as an array of Python strings."""
        if name not in self._columns:
            variable = self._variable(name)
            self._check_chunks(name)
            with chunks.decoding(f"{self.name}: '{name}'"):
                values = variable.values
            axes = schema.dimensions(self._lazy, name) or variable.dims
            values = values.transpose([variable.dims.index(dim) for dim in axes])
            self._columns[name] = as_text(values) if values.dtype.kind in "OSUT" else values
        return self._columns[name]

    def labels(self, table: str) -> np.ndarray:
        """The names of the entries of `prefix`, `query` or `trait`, as text."""
        if table in self or f"{table}_id" not in self:
            return as_text(self.column(table))
        return np.sort(pd.unique(as_text(self.column(f"{table}_id"))))

    def entries(self, table: str) -> np.ndarray:
        """For each row, the position in `labels(table)` of its `prefix` or `query`."""
        ids = as_text(self.column(f"{table}_id"))
        positions = pd.Index(self.labels(table)).get_indexer(ids)
        if (positions < 0).any():
            row = int(np.argmax(positions < 0))
            raise StoreError(
                f"{self.name}: '{table}_id' is {ids[row]!r} at row {row}, and the '{table}' "
                "coordinate has no such entry. Add the entry, or correct the id."
            )
        return positions

    def row_values(self, name: str) -> np.ndarray:
        """A row, prefix or query variable, joined onto the rows by label."""
        if name not in self.row_variables:
            known = ", ".join(self.row_variables) or "none"
            raise StoreError(f"{self.name} has no variable '{name}' for its rows. It has: {known}.")
        table = str(self._variable(name).dims[0])
        return self.column(name) if table == "row" else self.column(name)[self.entries(table)]

    def layer_index(self, layer: int) -> int:
        if layer not in self.layers:
            raise StoreError(f"{self.name} has no layer {layer}. It has: {self.layers}.")
        return self.layers.index(layer)

    def blocks(self, name: str, layer: int) -> Iterator[tuple[int, np.ndarray]]:
        """A state at one layer as (first entry, entries), in the format's order of dimensions."""
        variable = self._variable(name)
        axes = (schema.dimensions(self._lazy, name) or ())[1:]
        self._check_chunks(name)
        chunk = variable.encoding["preferred_chunks"][axes[0]]
        entry_bytes = variable.dtype.itemsize * math.prod(variable.sizes[dim] for dim in axes[1:])
        step = chunk * max(1, BLOCK_BYTES // (chunk * entry_bytes))
        for start in range(0, variable.sizes[axes[0]], step):
            part = variable.isel(
                {"layer": self.layer_index(layer), axes[0]: slice(start, start + step)}
            )
            span = f"{axes[0]} {start} to {start + part.sizes[axes[0]] - 1}"
            with chunks.decoding(f"{self.name}: '{name}' at layer {layer}, {span},"):
                block = np.ascontiguousarray(part.load().transpose(*axes).values)
            self._check_states(block, name, layer, axes[0], start)
            yield start, block

    def states(self, name: str, layer: int) -> np.ndarray:
        """A whole state variable at one layer, at its stored precision."""
        return np.concatenate([block for _, block in self.blocks(name, layer)])

    def dtype(self, name: str) -> np.dtype:
        return self._variable(name).dtype

    def check_tables(self) -> None:
        """Refuse repeated labels, ids with no entry, and positions that name no row."""
        for table in ("prefix", "query", "trait"):
            if table in self and (repeated := pd.Index(self.labels(table)).duplicated()).any():
                label = self.labels(table)[repeated][0]
                raise StoreError(f"{self.name}: the '{table}' coordinate holds {label!r} twice.")
            if f"{table}_id" in self and table != "trait":
                ids = self.column(f"{table}_id")
                self._refuse_where(pd.isna(ids) | (as_text(ids) == ""), f"{table}_id", "is blank")
                if table in self:
                    self.entries(table)
        if "eval_only" in self:
            flags = self.column("eval_only")
            self._refuse_where(~np.isin(flags, [0, 1]), "eval_only", "is neither true nor false")
        for name in ("drawn_row", "preference"):
            if name in self:
                outside = ~np.isin(self.column(name), np.arange(self.n_rows))
                self._refuse_where(outside, name, f"is no row position (0 to {self.n_rows - 1})")

    def verify(self, names: Iterable[str] | None = None) -> None:
        """Read everything, and raise one error that lists the first fault of each variable."""
        faults = []
        for name in self.variables if names is None else names:
            try:
                if not self.is_state(name):
                    self.column(name)
                    continue
                for layer in self.layers:
                    for _ in self.blocks(name, layer):
                        pass
            except StoreError as fault:
                faults.append(str(fault))
        if faults:
            raise StoreError("\n".join(faults))

    def _variable(self, name: str) -> xr.Variable:
        if name not in self:
            raise StoreError(f"{self.name} has no variable '{name}'.")
        return self._lazy.variables[name]

    def _refuse_where(self, faulty: np.ndarray, name: str, fault: str) -> None:
        if faulty.any():
            table = schema.COLUMNS[name][0]
            raise StoreError(
                f"{self.name}: '{name}' {fault} at {table} {np.argwhere(faulty)[0][0]}."
            )

    def _check_chunks(self, name: str) -> None:
        with chunks.decoding(f"{self.name}: '{name}'"):
            region = chunks.first_missing_chunk(self.folder_of(name), self.is_state(name))
        if region is None:
            return
        spans = ", ".join(
            f"layer {self.layers[span.start]}"
            if dim == "layer" != name
            else f"{dim} {span.start} to {span.stop - 1}"
            for dim, span in zip(self._variable(name).dims, region, strict=True)
        )
        raise StoreError(
            f"{self.name}: '{name}' is missing the chunk for {spans}. Restore it from a copy."
        )

    def _check_states(
        self, block: np.ndarray, name: str, layer: int, table: str, start: int
    ) -> None:
        # On the bits, less the sign: NumPy's float16 arithmetic is many times slower.
        integers = np.dtype(f"i{block.itemsize}")
        peak = (block.view(integers) & np.iinfo(integers).max).max(axis=-1)
        infinity = np.array(np.inf, block.dtype).view(integers)
        for fault, faulty in (("is not finite", peak >= infinity), ("is all zero", peak == 0)):
            if faulty.any():
                at = start + int(np.argwhere(faulty)[0][0])
                place = repr(self.labels(table)[at]) if table != "row" and table in self else at
                raise StoreError(
                    f"{self.name}: '{name}' {fault} at layer {layer}, {table} {place}. "
                    "No real state is; capture it again or leave it out."
                )


def as_text(values: np.ndarray) -> np.ndarray:
    """Python strings, so that the id 7 and the id "7" are the same label."""
    if values.dtype.kind == "f" and np.all(values % 1 == 0):
        values = values.astype(np.int64)
    return values.astype(np.dtypes.StringDType()).astype(object)
