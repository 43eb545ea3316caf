"""The Schur form, partial eigensolvers, matching, and the refits that rest under them."""

import numpy as np
import pytest
import scipy.linalg
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import Ridge

from core.fits.linear.bootstrap_refits import map_refits, row_weights
from core.fits.linear.ridge_fits import whole_fit
from core.jobs.request import Request
from core.numerics.spectral import eigen
from core.numerics.spectral.eigen import (
    Eigen,
    clusters,
    conjugates,
    falling,
    least_assignment,
    product_norm,
)
from core.numerics.spectral.schur import Schur
from core.numerics.spectral.singular import Singular
from core.operators.truncation import Truncation
from data.demo.worlds import crossed_world


def random_operator(dim, rank):
    rng = np.random.default_rng(0)
    return rng.standard_normal((dim, rank)) @ rng.standard_normal((rank, dim)) / dim


def spectrum(matrix):
    values = scipy.linalg.eigvals(matrix)
    return values[falling(values)]


@pytest.mark.parametrize("rank", [5, 40])
def test_the_schur_form_gives_scipys_eigenvalues_and_pseudospectrum(rank):
    weight = random_operator(40, rank)
    schur = Schur.of(Singular.of(weight))
    assert len(schur.form) == min(40, 2 * rank)
    order = falling(schur.eigenvalues)
    np.testing.assert_allclose(schur.eigenvalues[order][:rank], spectrum(weight)[:rank])
    assert schur.commutator_norm == pytest.approx(
        np.linalg.norm(weight @ weight.T - weight.T @ weight)
    )
    shifts = np.array([0.1, -0.5 + 0.2j, 0.3j, 1.5 + 1j])
    expected = [scipy.linalg.svdvals(z * np.eye(40) - weight)[-1] for z in shifts]
    np.testing.assert_allclose(schur.least_singular_values(shifts, np.ones(40)), expected, 1e-3)
    top = np.abs(schur.eigenvalues) >= np.abs(schur.eigenvalues[order[2]])
    basis = schur.subspace(np.flatnonzero(top))
    np.testing.assert_allclose(spectrum(basis.T @ weight @ basis), spectrum(weight)[: top.sum()])


def test_a_resolvent_that_overflows_is_inside_every_pseudospectrum():
    schur = Schur(np.eye(60, k=1, dtype="f4"), np.eye(60, dtype="f4"))
    assert list(schur.least_singular_values(np.array([0, 0.01j]), np.ones(60))) == [0, 0]


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_arnoldi_finds_all_that_lie_above_its_floor(monkeypatch, scale):
    monkeypatch.setattr(eigen, "DENSE_SIZE", 8)
    monkeypatch.setattr(eigen, "LEAST_FOUND", 4)
    matrix = scale * (np.diag(0.9 ** np.arange(400)) + 0.1 * random_operator(400, 400))
    truth = spectrum(matrix)
    found = list(Eigen.deepening(matrix.astype("f4"), truth, 0.4 * scale, vectors=True))
    assert [one.floor > 0.4 * scale for one in found] == [True, False, False]
    assert len(found[1].values) < len(found[2].values) == 400
    for one in found[:2]:
        np.testing.assert_allclose(one.values, truth[np.abs(truth) > 1.0001 * one.floor], 1e-4)
        error = matrix @ one.vectors - one.vectors * one.values
        assert np.abs(error).max() < 1e-4 * scale


def test_matching_is_one_to_one_and_owns_up_to_what_it_did_not_find():
    reference = np.array([1.0, 0.98, -0.6, 0.2], complex)
    whole = Eigen(np.array([0.99, -0.62, 0.5], complex), np.empty((0, 3)), 0.0)
    np.testing.assert_array_equal(whole.at(whole.matched_to(reference)), [0.99, 0.5, -0.62, 0])
    part = Eigen(np.array([1.01, 0.97], complex), np.empty((0, 2)), 0.7)
    assert list(part.matched_to(reference)) == [0, 1, -1, -1]
    assert np.isnan(part.at(part.matched_to(reference))[2:]).all()


def test_clusters_keep_conjugates_together_and_leave_out_zero():
    values = np.array([0.9, 0.85, 0.7j, -0.7j, -0.5, 0.15, 0.07])
    assert list(conjugates(values)) == [0, 1, 3, 2, 4, 5, 6]
    assert [list(own) for own in clusters(values, 0.1)] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("rank", [0, 1, 100])
def test_the_norm_of_a_product(rank):
    first, second = 1e-4 * np.random.default_rng(0).standard_normal((2, 100, rank), "f4")
    expected = np.linalg.norm(first @ second.T, 2)
    assert product_norm(first, second.T) == pytest.approx(expected, rel=1e-4, abs=0)


@pytest.mark.parametrize("arm", ["context", "prefix_end"])
def test_a_refit_is_scikit_learns_weighted_ridge(saved, arm):
    world = crossed_world(12, 8, 16)
    answer = 3 + 0.5 * world.context + world.noise()
    study = Request.of(saved(world.dataset(answer)), "eigen", penalty=5.0, quick=True).study()
    rows, refit = study.rows.fit, next(map_refits(study, arm, lambda refit: refit))
    x = world.context if arm == "context" else world.prefix_end[world.prefix]
    scaled = (x - x.mean(axis=0)) / x.std(axis=0)
    expected = Ridge(5.0).fit(scaled[rows], answer[rows], next(row_weights(study, arm)))
    weight = expected.coef_ / x.std(axis=0)
    np.testing.assert_allclose(refit @ np.eye(16), weight, atol=1e-9)
    np.testing.assert_allclose(study.answers.raw(refit.at_mean), expected.intercept_)
    change = weight - whole_fit(study, arm).weight
    assert Truncation.whole(study, arm).changes()[0] == pytest.approx(np.linalg.norm(change, 2))
    top = np.linalg.svd(x - x.mean(axis=0)).Vh[:3].T
    assert Truncation(study, arm, 3).changes()[0] == pytest.approx(np.linalg.norm(change @ top, 2))


def test_refits_resample_prefixes_and_queries_and_keep_an_oversized_prefix(saved):
    world = crossed_world(24, 10, 4)
    world.prefix_end[:12] = world.prefix_end[0]
    study = Request.of(saved(world.dataset(world.noise())), "eigen").study()

    def grids(arm):
        weights = np.array(list(row_weights(study, arm)))
        return weights[:, np.argsort(study.rows.fit)].reshape(20, 24, 10)

    context, averaged = grids("context"), grids("query_averaged")
    assert (np.linalg.matrix_rank(context) == 1).all()
    assert np.ptp(context[:, 0], axis=1).all() and np.ptp(context.sum(axis=2), axis=1).all()
    assert (context[:, :12].sum(axis=(1, 2)) == 120).all()
    assert not np.ptp(averaged[:, 12:], axis=2).any() and np.ptp(averaged[:, 0], axis=1).all()


@pytest.mark.parametrize("outlier", [1, 1e4])
def test_balancing_and_shuffling_the_costs_moves_no_assignment(outlier):
    size = eigen.PLAIN_ASSIGNMENT_SIZE + 1
    first, second = np.random.default_rng(0).standard_normal((2, size, 2)) @ [1, 1j]
    first[0] *= outlier
    costs = np.abs(first[:, None] - 0.7 * second) ** 2
    np.testing.assert_array_equal(least_assignment(costs), linear_sum_assignment(costs)[1])


def test_mirror_images_are_matched_alike_in_any_order(monkeypatch):
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((60, 60))
    first, second = (np.linalg.eigvals(matrix + rng.standard_normal((60, 60))) for _ in range(2))
    refit, reference = Eigen(second[falling(second)], None, 0.0), first[falling(first)]
    plain = refit.matched_to(reference)
    monkeypatch.setattr(eigen, "PLAIN_ASSIGNMENT_SIZE", 0)
    np.testing.assert_array_equal(refit.matched_to(reference), plain)
