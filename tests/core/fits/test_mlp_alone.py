"""The MLP is fitted apart from the kernel rungs, on just the components that it uses."""

import numpy as np
import pytest

import core
from core.fits.nonlinear import capacity, residuals
from core.fits.nonlinear.rungs import fitted_networks, residuals_of
from core.fits.nonlinear.tuning import Tuner
from core.jobs.request import Request
from data.demo.worlds import crossed_world
from data.results.bank import Bank

QUICK = {"quick": True, "n_folds": 2}


def curved(dim):
    world = crossed_world(30, 24, dim, per_prefix=16)
    answer = world.context + 0.5 * world.context[:, :1] ** 2 + 0.2 * world.noise()
    return world.dataset(answer, {"first": np.eye(dim)[0]})


@pytest.mark.parametrize(
    ("read", "settings"), [("bilinear", {}), ("hessian", {}), ("components", {"map": "mlp"})]
)
def test_a_read_of_the_mlp_fits_no_kernel(read, settings):
    result = core.compute(curved(3), read, results=Bank.in_memory(), **QUICK, **settings)
    assert "networks" in result.attrs["steps"] and "rungs" not in result.attrs["steps"]


def test_its_gain_is_that_of_a_fit_beside_every_component(saved, monkeypatch):
    for name in ("LEAST_READ", "LEAST_WRITTEN"):
        monkeypatch.setattr(capacity, name, 8)
    monkeypatch.setattr(residuals, "MIXTURES", 4)
    study = Request.of(saved(curved(24)), "ladder", n_folds=2).study()
    narrow, whole = (residuals_of(study, "context", 0, for_mlp) for for_mlp in (True, False))
    assert (narrow.encoded.shape[1], narrow.answers.shape[1]) == (8, 12)
    assert whole.encoded.shape[1] == whole.answers.shape[1] == 24
    expected = Tuner(whole, whole.answers).tuned("mlp").inner_gain
    assert expected > 0.05
    assert fitted_networks(study, "context")["inner_gain"][0] == pytest.approx(expected, rel=1e-3)
