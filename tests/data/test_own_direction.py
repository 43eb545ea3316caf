import io

import numpy as np
import pytest

import core
import data
from data.attach import attach_traits
from data.demo.worlds import crossed_world
from data.directions import MOST_BYTES, added_traits, read_direction, remove_trait

VECTOR = np.array([0.5, -1.25, 3e-7, 4.0])


@pytest.fixture(scope="module")
def store(saved):
    world = crossed_world(12, 4, 4)
    one = world.dataset(world.context + 0.1 * world.noise(), {"own": np.eye(4, dtype="f2")[0]})
    return saved(one.isel(layer=[0, 0]).assign_coords(layer=[0, 1]))


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.npy", npy(VECTOR)),
        ("A.NPY", npy(VECTOR.astype(">f8")[:, None])),
        ("a.csv", b"0.5,-1.25,3e-7,4\n"),
        ("a.csv", b'\xef\xbb\xbf"0.5"; -1.25;3E-07;+4;\r\n;;;\r\n'),
        ("a.csv", "0,5;−1,25;3E-07;4".encode()),
        ("a.csv", b"  0.5  -1.25 3e-7 4 \n"),
        ("a.csv", b".5\n-1.25\n\n3e-7\n4."),
    ],
)
def test_a_direction_is_read_as_it_was_saved(store, name, content):
    np.testing.assert_array_equal(read_direction(name, content, store), VECTOR)


def test_each_layer_may_have_its_own(store):
    both = np.asfortranarray([VECTOR, -2 * VECTOR])
    np.testing.assert_array_equal(read_direction("a.npy", npy(both), store), both)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pt", npy(VECTOR), "not named"),
        ("a.npy", npy(VECTOR)[:-1], "not a whole"),
        (
            "a.npy",
            npy(VECTOR).replace(b"(4,), }" + b" " * 11, b"(400000000000,), }"),
            "not a whole",
        ),
        ("a.npy", npy(VECTOR.astype(object)), "holds object"),
        ("a.npy", npy(VECTOR + 1j), "holds complex"),
        ("a.npy", npy(VECTOR.reshape(2, 2)), r"shape \(2, 2\)"),
        ("a.npy", b"", "not a whole"),
        ("a.csv", b"1" * (MOST_BYTES + 1), "over 4 MB"),
        ("a.csv", b"", "empty"),
        ("a.csv", b"0,5;1.5;2,5;3,5", "'0,5' is not a number"),
        ("a.csv", b'"1,2,3,4', "Close each quote"),
        ("a.csv", b"0,5\n1,5\n2,5\n3,5", r"shape \(4, 2\)"),
        ("a.csv", b"1,,2,3,4", "'' is not a number"),
        ("a.csv", b"1,nan,2,3", "'nan' is not a number"),
        ("a.csv", b"0,1,2,3\n0.5,1,2,7", "numbers the columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_with_its_cause(store, name, content, cause):
    with pytest.raises(data.StoreError, match=cause):
        read_direction(name, content, store)


def test_added_traits_come_off_again_and_the_store_s_own_never(store, tmp_path):
    before = core.compute(store, "trait-gain", results=tmp_path, quick=True)
    both = {"a": np.eye(4)[[1, 1]], "b": np.eye(4)[[2, 3]]}
    grown = attach_traits(store, both, results=tmp_path, removable=True)
    assert added_traits(grown) == ["a", "b"]
    with pytest.raises(data.StoreError, match="so it stays"):
        remove_trait(grown, "own", tmp_path)
    remove_trait(grown, "a", tmp_path)
    left = data.open_store(store.path, tmp_path)
    assert list(left.labels("trait")) == ["own", "b"]
    np.testing.assert_array_equal(left.states("traits", 1), np.eye(4)[[0, 3]])
    remove_trait(left, "b", tmp_path)
    assert core.find(store.path, "trait-gain", results=tmp_path, quick=True).identical(before)


def test_a_visitor_cannot_take_off_or_undo_what_was_imported(store, tmp_path):
    attach_traits(store, {"own": np.eye(4)[[3, 3]]}, results=tmp_path, overwrite=True)
    grown = attach_traits(store, {"a": np.eye(4)[[1, 1]]}, results=tmp_path, removable=True)
    remove_trait(grown, "a", tmp_path)
    grown = attach_traits(store, {"imported": np.eye(4)[[2, 2]]}, results=tmp_path)
    with pytest.raises(data.StoreError, match="so it stays"):
        remove_trait(grown, "imported", tmp_path)
    np.testing.assert_array_equal(grown.states("traits", 1), np.eye(4)[[3, 2]])
