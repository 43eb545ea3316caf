"""`eps import arrays`: every format and layout gives one store, and no file is trusted."""

import re
import zipfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

import data
from dashboard.cli import main
from data.importers import saved_arrays, tensors
from data.importers.arrays import arrays_dataset
from data.importers.formats import values

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 6, 2, 4), np.float32)
ENDS = RNG.standard_normal((3, 2, 4), np.float32)
TABLE = pd.DataFrame(
    {
        "id": list("abcdef"),
        "Prefix ID": ["NA", "0012", "12"] * 2,
        "prefix_text": ["", 'Say "hi",\nthen go', "Be brief"] * 2,
        "query_text": ["Why?"] * 3 + ["How?"] * 3,
        "answer": list("uvwxyz"),
        "eval_only": [False] * 5 + [True],
        "score": [0.5, 1, 2, 3, np.nan, 5],
        "trait": ["calm"] * 6,
    }
)


def save(folder, suffix, arrays):
    if suffix == ".npy":
        for name, array in arrays.items():
            np.save(folder / name, array)
        return
    held = {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}
    writers = {
        ".npz": lambda path: np.savez_compressed(path, **arrays),
        ".pt": lambda path: torch.save(held, path),
        ".safetensors": lambda path: save_file(held, path),
    }
    writers[suffix](folder / f"states{suffix}")


@pytest.mark.parametrize(
    ("suffix", "table"),
    [(".npy", "csv"), (".npz", "jsonl"), (".safetensors", "parquet"), (".pt", "tsv")],
)
def test_each_format_round_trips(tmp_path, monkeypatch, suffix, table):
    monkeypatch.setattr(saved_arrays, "RENEW_AFTER_BYTES", 100)
    save(tmp_path, suffix, {"acts": X, "answer": Y, "prefix_end": np.tile(ENDS, (2, 1, 1))})
    {
        "csv": TABLE.to_csv,
        "tsv": lambda path: TABLE.to_csv(path, sep="\t", index=False),
        "jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
        "parquet": TABLE.set_axis([9, 3, 4, 1, 7, 0]).to_parquet,
    }[table](tmp_path / f"rows.{table}")
    options = ["--layers", "9,4", "--rename", "acts=context", "--out", str(tmp_path / "a.zarr")]
    assert main(["import", "arrays", str(tmp_path), *options]) == 0
    store = data.open_store(tmp_path / "a.zarr")
    for at, layer in enumerate([9, 4]):
        np.testing.assert_array_equal(store.states("context", layer), X[:, at], strict=True)
        np.testing.assert_array_equal(store.states("answer", layer), Y[:, at], strict=True)
        ends = store.states("prefix_end", layer)[store.entries("prefix")]
        np.testing.assert_array_equal(ends, np.tile(ENDS[:, at], (2, 1)))
    names = {
        "id": "row_id",
        "Prefix ID": "prefix_id",
        "answer": "answer_text",
        "trait": "row_trait",
    }
    for column in TABLE:
        np.testing.assert_array_equal(store.row_values(names.get(column, column)), TABLE[column])
    assert store.sizes["query"] == 2


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([".npy", ".npz", ".pt", ".safetensors"]),
    st.sampled_from(["rows first", "layers first", "by layer"]),
    st.sampled_from(["f2", "f4", "f8"]),
    st.lists(st.integers(0, 40), min_size=1, max_size=3, unique=True),
    st.integers(4, 9),
)
def test_any_layout_gives_the_same_states(tmp_path_factory, suffix, layout, dtype, layers, rows):
    folder, arrays = tmp_path_factory.mktemp("arrays"), {}
    states = np.random.default_rng(rows).standard_normal((2, len(layers), rows, 3)).astype(dtype)
    for name, state in zip(("context", "answer"), states, strict=True):
        if layout == "by layer":
            arrays |= {
                f"{name}_L{layer:02d}": own for layer, own in zip(layers, state, strict=True)
            }
        else:
            arrays[name] = state if layout == "layers first" else state.swapaxes(0, 1)
    save(folder, suffix, arrays | ({} if layout == "by layer" else {"layers": np.array(layers)}))
    found = arrays_dataset(folder).sel(layer=layers)
    np.testing.assert_array_equal(found[["context", "answer"]].to_dataarray(), states, strict=True)


@pytest.mark.parametrize("write", [torch.save, save_file])
def test_bfloat16_loses_nothing(tmp_path, write):
    given = torch.tensor([[1e-30, 3e38, 1.0078125], [-70000.0, 1e-9, 2.0]]).bfloat16()
    path = tmp_path / ("a.pt" if write is torch.save else "a.safetensors")
    write({"context": given, "answer": given.clone()}, path)
    data.write_store(arrays_dataset(path, [0]), tmp_path / "a.zarr")
    stored = data.open_store(tmp_path / "a.zarr").states("context", 0)
    np.testing.assert_array_equal(stored, given.double().numpy())


def test_prefixes_follow_their_own_table_and_ids_may_be_arrays(tmp_path):
    ids = np.array([7, 10, 7, 2, 2, 10])
    np.savez(tmp_path / "a.npz", context=X, answer=Y, prefix_end=ENDS, prefix_id=ids, w=np.eye(2))
    (tmp_path / "prefixes.csv").write_text("id;text;topic\n10;ten;a\n7;;b\n2;two;c\n")
    found = arrays_dataset(tmp_path, [0, 1])
    np.testing.assert_array_equal(found["prefix_end"].sel(prefix=["10", "7", "2"])[1], ENDS[:, 1])
    assert found["prefix_text"].sel(prefix=["7", "2"]).values.tolist() == ["", "two"]
    assert found["prefix_topic"].sel(prefix="10") == "a"
    assert found["prefix_id"].values.tolist() == list(map(str, ids))
    assert found.attrs["left_out"] == ["w: it is no state, and has the shape (2, 2)"]


@pytest.mark.parametrize(
    ("arrays", "table", "message"),
    [
        ({"context": None}, "", "--rename NAME=context"),
        ({"context": X[:0]}, "", "is empty"),
        ({"answer": Y[:5]}, "", "'answer' has 5 entries"),
        ({"answer": Y[..., :3]}, "", "width 3"),
        ({"answer": Y.astype(int)}, "", "floating-point"),
        ({"context": X[:2], "answer": Y[:2]}, "", "cannot be told from its rows"),
        ({"context": X[:, 0]}, "", "all of its layers"),
        ({"layers": np.array([5, 6])}, "", "lists the layers"),
        ({"prefix_end": ENDS}, "", "Add a column prefix_id"),
        ({"prefix_end": ENDS}, "prefix_id\n" + "1\n2\n3\n" * 2, "--prefixes"),
        ({"prefix_end": X}, "prefix_id\n" + "1\n2\n3\n" * 2, "rows 0 and 3 of '1'"),
        ({}, "topic\na\nb\n", "has 2 lines"),
        ({}, "id\n" + "a\n" * 6, "line 3: the id 'a' is already used"),
        ({}, "prefix\n" + "a\n" * 6, "ids or texts"),
        ({}, "query_id,query_text\n" + "1,a\n1,b\n" * 3, "line 3: this query has another text"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, arrays, table, message):
    arrays = {"context": X, "answer": Y} | arrays
    save(tmp_path, ".npy", {name: array for name, array in arrays.items() if array is not None})
    if table:
        (tmp_path / "rows.csv").write_text(table)
    with pytest.raises(data.StoreError, match=message):
        arrays_dataset(tmp_path, [0, 1]).compute()


def header_alone(path):
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)


def compressed_torch_file(path):
    torch.save(torch.ones(4), plain := path.with_name("plain"))
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda path: np.save(path, np.array([Fraction(1)])), "pickled objects"),
        ("a.pt", lambda path: torch.save({"a": Fraction(1)}, path), "more than tensors"),
        ("a.pkl", lambda path: path.write_bytes(b"N."), "is not named"),
        ("a.npy", header_alone, "cannot be read"),
        ("a.npz", lambda path: np.savez_compressed(path, a=np.zeros(2**18)), "unpack to"),
        ("a.pt", lambda path: torch.save(torch.ones(1).expand(10**6, 10**6), path), "expanded"),
        ("a.pt", lambda path: torch.save({"a": torch.eye(2).to_sparse()}, path), "sparse"),
        ("a.pt", lambda path: torch.save(dict.fromkeys(range(99), [1] * 999), path), "copies"),
        ("a.pt", compressed_torch_file, "has been compressed"),
        ("a.safetensors", lambda path: path.write_bytes(b"\xff" * 64), "cannot be read"),
    ],
)
def test_an_unsafe_file_is_refused(tmp_path, monkeypatch, name, write, message):
    monkeypatch.setattr(values, "FREE_INFLATION_BYTES", 2**20)
    write(tmp_path / name)
    with pytest.raises(data.StoreError, match=message):
        tensors.read_arrays(tmp_path / name)


def test_a_numpy_array_in_a_torch_file_cannot_claim_memory(tmp_path):
    class Claim:
        def __reduce__(self):
            return np.ndarray, ((10**7, 10**7), "O")

    torch.save({"a": Claim()}, tmp_path / "a.pt")
    with pytest.raises(data.StoreError, match="cannot be read"):
        tensors.read_arrays(tmp_path / "a.pt")


def test_a_width_past_the_limit_is_refused(tmp_path):
    save(tmp_path, ".npy", dict.fromkeys(["context", "answer"], np.ones((2, 40_000), "f2")))
    with pytest.raises(data.StoreError, match="40,000"):
        arrays_dataset(tmp_path, [0])


def test_the_examples_in_the_docs_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[3] / "docs/importing.md").read_text()
    blocks, names = re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL), {}
    for language, block in blocks:
        if language == "python":
            exec(block, names)
            continue
        for command in block.splitlines():
            assert main(command.split()[1:]) == 0, capsys.readouterr().err
    assert "Attached the ridge map 'mine'" in capsys.readouterr().out
    assert "calm" in data.open_store("run.zarr").labels("trait")


def with_table(folder, rename, **columns):
    np.savez(folder / "states.npz", context=X[:, 0], answer=Y[:, 0])
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
    return arrays_dataset(folder, [0], rename=rename)


def test_a_rename_outranks_a_usual_name(tmp_path):
    columns = {"response": list("abcdef"), "answer": list("uvwxyz")}
    found = with_table(tmp_path, {"response": "answer_text"}, **columns)
    assert "".join(found["answer_text"].values) == "abcdef"


@pytest.mark.parametrize(
    ("rename", "message"),
    [({"persona": "prefix_id"}, "one name"), ({"heldout": "eval_only"}, "named 'heldout'")],
)
def test_a_rename_is_never_passed_over(tmp_path, rename, message):
    with pytest.raises(data.StoreError, match=message):
        with_table(tmp_path, rename, persona=range(6), prefix_id=range(6), held_out=[0, 1] * 3)


def test_flags_may_be_saved_as_floats(tmp_path):
    found = with_table(tmp_path, {}, id=range(6), eval_only=[1, 0, np.nan] * 2)
    assert found["eval_only"].values.tolist() == [True, False, False] * 2


def test_a_merged_file_beside_its_batches_is_refused(tmp_path):
    for name in ("context", "answer"):
        parts = {name: X[:, 0], f"{name}_batch0": X[:3, 0], f"{name}_batch1": X[3:, 0]}
        save(tmp_path, ".npy", parts)
    with pytest.raises(data.StoreError, match="both whole and in numbered files"):
        arrays_dataset(tmp_path, [0])


def test_absent_shards_and_pickled_extras_are_reported(tmp_path):
    for shard in (1, 2):
        arrays = {"context": X[:, 0], "answer": Y[:, 0], "prompts": TABLE["id"].to_numpy(object)}
        np.savez(tmp_path / f"states-0000{shard}-of-00003.npz", **arrays)
    found = arrays_dataset(tmp_path, [0])
    said = str(found.attrs["left_out"])
    assert found.sizes["row"] == 12 and "1 of the 3" in said and "pickled" in said


def test_a_pickled_state_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", context=np.array([Fraction(1)]), answer=Y[:1, 0])
    with pytest.raises(data.StoreError, match="pickled objects"):
        arrays_dataset(tmp_path, [0])
