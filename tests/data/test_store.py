import shutil

import numpy as np
import pytest
import zarr

import data
from dashboard.cli import main
from data.demo.worlds import crossed_world

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning"
)


@pytest.fixture
def dataset():
    world = crossed_world(12, 5, 4)
    return world.dataset(world.noise(), layer=3, eval_only=("row", np.zeros(60, bool)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.zarr"


def test_a_written_store_comes_back_whole_with_a_format_version(dataset, path):
    data.write_store(dataset, path)
    store = data.open_store(path)
    assert store.attrs["eps_format"] == 1
    assert store.dataset["context"].chunks is not None
    np.testing.assert_array_equal(store.states("context", 3), dataset["context"][0])
    assert store.row_values("prefix_id").tolist() == dataset["prefix_id"].values.tolist()
    assert store.column("eval_only").dtype == bool


def test_opening_reads_no_activation(dataset, path):
    data.write_store(dataset, path)
    for name in ("context", "answer", "prefix_end", "bare_query"):
        shutil.rmtree(path / name / "c")
    assert data.open_store(path).n_rows == 60


def test_ids_join_by_label_whether_numbers_or_text(dataset, path):
    numbers = dataset.assign(prefix_id=("row", np.repeat(np.arange(12), 5)))
    numbers = numbers.assign_coords(prefix=[str(n) for n in range(12)])
    numbers = numbers.assign(tens=("prefix", 10 * np.arange(12))).isel(prefix=slice(None, None, -1))
    data.write_store(numbers, path)
    np.testing.assert_array_equal(
        data.open_store(path).row_values("tens"), np.repeat(10 * np.arange(12), 5)
    )


def test_inherited_encoding_truncates_nothing(dataset, path):
    dataset["context"].encoding = {"dtype": "float16"}
    dataset["prefix_id"].encoding = {"dtype": "<U2"}
    data.write_store(dataset, path)
    store = data.open_store(path)
    np.testing.assert_array_equal(store.states("context", 3), dataset["context"][0])
    assert store.column("prefix_id")[-1] == "p0011"


def spoil(dataset, name, index, value):
    dataset[name].values[index] = value
    return dataset


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.drop_vars("answer"), "no variable 'answer'"),
        (lambda d: d.drop_vars("layer"), "no variable 'layer'"),
        (lambda d: d.drop_vars("prefix"), "no 'prefix' coordinate"),
        (lambda d: d.assign(answer=d["answer"].isel(layer=0, drop=True)), "'answer' has the dim"),
        (lambda d: d.assign(answer=d["answer"].astype(int)), "'answer' is stored as"),
        (lambda d: spoil(d, "query_id", 17, "gone"), "'query_id' is 'gone' at row 17"),
        (lambda d: spoil(d, "prefix_id", 8, ""), "'prefix_id' is blank at row 8"),
        (lambda d: d.assign_coords(query=["q0000"] * 5), "holds 'q0000' twice"),
        (lambda d: spoil(d, "context", (0, 41, 2), np.nan), "'context' is not finite.*row 41"),
        (lambda d: spoil(d, "answer", (0, 7, 0), -np.inf), "'answer' is not finite.*row 7"),
        (lambda d: spoil(d, "answer", (0, 9), 0), "'answer' is all zero.*row 9"),
        (lambda d: spoil(d, "prefix_end", (0, 4, 1), np.nan), "'prefix_end'.*prefix 'p0004'"),
        (lambda d: d.assign(preference=(("pair", "side"), [[0, 60]])), "'preference'.*pair 0"),
        (lambda d: d.assign_attrs(eps_format=99), "format version 99"),
    ],
)
def test_a_fault_is_named_on_writing_and_on_reading(dataset, path, damage, message):
    faulty = damage(dataset)
    with pytest.raises(data.StoreError, match=message):
        data.write_store(faulty, path)
    assert not list(path.parent.iterdir())
    faulty.to_zarr(path)
    with pytest.raises(data.StoreError, match=message):
        data.open_store(path).verify()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_missing_chunk_of_a_user_s_store_is_named(dataset, path, zarr_format):
    dataset.chunk(row=20, dim=2).to_zarr(path, zarr_format=zarr_format)
    (path / "answer" / ("0.1.1" if zarr_format == 2 else "c/0/1/1")).unlink()
    with pytest.raises(data.StoreError, match=r"'answer' is missing the chunk.*row 20 to 39"):
        data.open_store(path).states("answer", 3)


@pytest.mark.parametrize("name", ["eval_only", "prefix_id", "layer"])
def test_a_missing_chunk_of_our_tables_is_named(dataset, path, name):
    data.write_store(dataset, path)
    shutil.rmtree(path / name / "c")
    with pytest.raises(data.StoreError, match=f"'{name}' is missing the chunk"):
        data.open_store(path)


def test_a_flipped_bit_is_caught(dataset, path):
    data.write_store(dataset, path)
    chunk = path / "context/c/0/0/0"
    damaged = bytearray(chunk.read_bytes())
    damaged[100] ^= 1
    chunk.write_bytes(damaged)
    with pytest.raises(data.StoreError, match="'context' at layer 3, row 0 to 59"):
        data.open_store(path).verify()


def test_stale_consolidated_metadata_hides_nothing(dataset, path):
    data.write_store(dataset, path)
    group = zarr.open_group(path, use_consolidated=False)
    group.create_array("length", data=np.arange(60), dimension_names=["row"])
    assert "length" in data.open_store(path)


def test_nothing_is_overwritten_unless_asked_and_a_failed_write_loses_nothing(dataset, path):
    data.write_store(dataset, path)
    with pytest.raises(data.StoreError, match="already exists"):
        data.write_store(dataset, path)
    with pytest.raises(data.StoreError, match="not finite"):
        data.write_store(dataset.assign(answer=dataset["answer"] * np.nan), path, overwrite=True)
    with pytest.raises(data.StoreError, match="is not a store"):
        data.write_store(dataset, path.parent, overwrite=True)
    data.open_store(path).verify()
    data.write_store(data.open_store(path).dataset.isel(row=slice(10)), path, overwrite=True)
    assert data.open_store(path).n_rows == 10
    assert [entry.name for entry in path.parent.iterdir()] == ["run.zarr"]


def test_check_describes_a_sound_store_and_lists_every_fault(dataset, path, capsys):
    assert main(["check", "planted"]) == 0
    assert "planted is sound" in capsys.readouterr().out
    spoil(spoil(dataset, "context", (0, 5, 0), np.nan), "answer", (0, 6), 0).to_zarr(path)
    assert main(["check", str(path)]) == 1
    complaint = capsys.readouterr().err
    assert "row 5" in complaint and "row 6" in complaint and "Traceback" not in complaint
    assert main(["check", str(path / "nowhere")]) == 1
    assert "does not exist" in capsys.readouterr().err
