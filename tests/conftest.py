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


# Whole files that `make test-fast` leaves out: they fit many maps, or start processes.
SLOW_FILES = {
    *(
        "test_every_read",
        "test_every_card",
        "test_builds_on",
        "test_truths",
        "test_drilldown_cards",
    ),
    *("test_jobs", "test_scale", "test_recovery", "test_packaging", "test_layouts", "test_access"),
    *("test_streamed", "test_streamed_rungs", "test_imported_maps", "test_locations"),
    *("test_ladder", "test_transfer", "test_eigen", "test_hessian", "test_jensen", "test_fit"),
    *("test_fixed_point", "test_bilinear", "test_directions", "test_applying_tabs", "test_chain"),
    *("test_invariant", "test_degenerate_operators", "test_dependence", "test_pages_state"),
    *("test_awkward_worlds", "test_channels", "test_kernel", "test_interaction"),
}
SLOW_FIXTURES = {"planted_results", "serving"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "model":
            item.add_marker("model")
        if item.path.stem in SLOW_FILES or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker("slow")
