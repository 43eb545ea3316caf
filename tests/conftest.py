import itertools
import os

import pytest

import core
import data


@pytest.fixture(scope="session", autouse=True)
def results_folder(tmp_path_factory):
    """One results folder for the run, so that tests share their fits and never touch the user's."""
    os.environ["EPS_RESULTS"] = str(tmp_path_factory.mktemp("results"))
    return os.environ["EPS_RESULTS"]


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """saved(dataset) writes a store and opens it."""
    folder, numbers = tmp_path_factory.mktemp("stores"), itertools.count()

    def save(dataset):
        path = folder / f"store{next(numbers)}.zarr"
        data.write_store(dataset, path)
        return data.open_store(path)

    return save


@pytest.fixture(scope="session")
def computed(saved):
    """computed(dataset, read, **settings) is that read of a store made from the dataset."""
    return lambda dataset, read, **settings: core.compute(saved(dataset), read, **settings)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        from core.numerics.device import gpu_count

        if not gpu_count():
            pytest.skip("no GPU")
