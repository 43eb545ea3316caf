"""Metadata that claims too much, or that would run code, is refused before anything is read."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from numcodecs import Blosc, Zstd

import core
import data
from dashboard.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
STATE = np.random.default_rng(0).standard_normal((1, 6, 2))
DATASET = xr.Dataset(
    {
        "context": (("layer", "row", "dim"), STATE),
        "answer": (("layer", "row", "dim"), STATE),
        "traits": (("layer", "trait", "dim"), STATE),
        "eval_only": ("row", np.arange(6) == 0),
    },
    {"layer": [3], "trait": np.arange(6)},
)


def claiming(path, sizes, steps):
    """A tiny store whose metadata says that it has these sizes and chunks."""
    DATASET.to_zarr(path, mode="w", consolidated=False)
    for file in path.glob("*/zarr.json"):
        said = json.loads(file.read_text())
        grid = said["chunk_grid"]["configuration"]["chunk_shape"]
        for at, dim in enumerate(said["dimension_names"]):
            said["shape"][at], grid[at] = (
                sizes.get(dim, said["shape"][at]),
                steps.get(dim, grid[at]),
            )
        file.write_text(json.dumps(said))
    return path


@pytest.mark.parametrize(
    ("sizes", "steps", "message"),
    [
        ({"dim": 32_769}, {}, "32,769 entries along 'dim', and the limit is 32,768"),
        ({"layer": 10**15}, {}, "along 'layer'"),
        ({"trait": 20_001}, {}, "along 'trait'"),
        ({"row": 10**8}, {"row": 10**6}, "along 'row'"),
        ({"row": 10**12}, {}, "chunks, and the limit"),
        ({}, {"row": 10**10}, "bytes in a chunk"),
        ({"row": 10**7, "dim": 30_000}, {"row": 10**4, "dim": 30_000}, "missing the chunk"),
        ({"row": 4000, "dim": 30_000}, {"row": 4000, "dim": 30_000}, "cannot be read"),
    ],
)
def test_a_huge_claim_is_refused_in_little_memory(tmp_path, sizes, steps, message):
    core.catalog()
    path = claiming(tmp_path, sizes, steps)
    tracemalloc.start()
    try:
        with pytest.raises(data.StoreError, match=message):
            core.compute(path, "maps")
        assert tracemalloc.get_traced_memory()[1] < 600e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("zarr_format", [2, 3])  # blosc and zstd
@pytest.mark.parametrize("size", [200, 5000, 2**25])  # each form of a zstd header
@pytest.mark.parametrize("name", ["answer", "eval_only"])
def test_a_chunk_is_not_unpacked_past_its_declared_size(tmp_path, zarr_format, size, name):
    DATASET.to_zarr(tmp_path, mode="w", zarr_format=zarr_format)
    (chunk,) = (file for file in (tmp_path / name).rglob("*0") if file.is_file())
    chunk.write_bytes((Blosc() if zarr_format == 2 else Zstd()).encode(bytes(size)))
    with pytest.raises(data.StoreError, match=f"'{name}'.* unpacks to {size:,} bytes"):
        data.open_store(tmp_path).verify()


def test_a_wide_dataset_is_refused_before_it_is_written(tmp_path):
    wide = ("layer", "row", "dim"), np.broadcast_to(1.0, (1, 10**6, 40_000))
    with pytest.raises(data.StoreError, match="along 'dim'"):
        data.write_store(
            xr.Dataset({"context": wide, "answer": wide}, {"layer": [0]}), tmp_path / "a"
        )
    assert not list(tmp_path.iterdir())


def test_huge_metadata_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("data.limits.METADATA_BYTES", 5000)
    DATASET.assign_attrs(note="x" * 5000).to_zarr(tmp_path, mode="w")
    with pytest.raises(data.StoreError, match=r"zarr\.json is past the limit"):
        data.open_store(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"), [("layer", "pickle"), ("trait", "'trait' is pickled")]
)
def test_a_pickled_variable_is_never_decoded(tmp_path, name, message, capsys):
    texts = np.array(list("abcdef"), object)
    DATASET.assign_coords(trait=texts).to_zarr(tmp_path, mode="w", zarr_format=2)
    said = json.loads((tmp_path / name / ".zarray").read_text())
    (tmp_path / name / ".zarray").write_text(json.dumps(said | {"compressor": {"id": "pickle"}}))
    (tmp_path / name / "0").write_bytes(b"cbuiltins\nprint\n(S'unpickled'\ntR.")
    assert main(["check", str(tmp_path)]) == 1
    shown = capsys.readouterr()
    assert message in shown.err.replace(str(tmp_path), "") and not shown.out


def test_help_imports_no_science():
    code = "import sys, dashboard.cli as c; c.build_parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "argparse" in loaded.split()
    assert not {"numpy", "pydantic", "rich", "data", "core"} & set(loaded.split())
