import numpy as np
import pytest
import scipy.linalg

from core.numerics.lapack import eigh
from core.numerics.spectral.singular import Singular
from core.numerics.spectral.subspaces import loewdin, principal_angles
from core.scoring.nulls import group_permutation, p_value
from core.scoring.spectrum_gates import joint_p_value, matched_size, null_band, shuffled_refits


def test_an_angle_of_1e_9_is_found_beside_a_right_angle():
    e = np.eye(4)
    found = principal_angles(e[:, :2], np.stack([e[0] + 1e-9 * e[2], e[3]], axis=1))
    np.testing.assert_allclose(found, [1e-9, np.pi / 2], rtol=1e-9)


@pytest.mark.parametrize("sizes", [(3, 3), (2, 5), (5, 2)])
def test_stacked_angles_equal_scipys(sizes):
    first, second = (
        np.random.default_rng(at).normal(size=(4, 12, k)) for at, k in enumerate(sizes)
    )
    expected = [
        scipy.linalg.subspace_angles(a, b)[::-1] for a, b in zip(first, second, strict=True)
    ]
    np.testing.assert_allclose(principal_angles(first, second), expected, rtol=1e-9)


@pytest.mark.parametrize(("width", "rank"), [(4, 4), (8, 3), (20, 20), (20, 5)])
def test_a_factored_operator_has_the_svd_of_its_product(width, rank):
    rng = np.random.default_rng(0)
    outer = rng.normal(size=(20, rank)) @ rng.normal(size=(rank, width))
    inner = rng.normal(size=(20, width))
    found, weight = Singular.of_product(outer, inner), outer @ inner.T
    np.testing.assert_allclose(found.values, scipy.linalg.svdvals(weight)[:rank], rtol=1e-8)
    np.testing.assert_allclose(found @ np.eye(20), weight, atol=1e-10 * found.values[0])
    np.testing.assert_allclose(found.read, Singular.of(weight).read, atol=1e-7)


def test_loewdin_is_the_polar_factor():
    columns = np.random.default_rng(0).normal(size=(9, 4))
    np.testing.assert_allclose(loewdin(columns), scipy.linalg.polar(columns)[0], atol=1e-12)


@pytest.mark.parametrize("draws", [19, 39, 50, 199])
def test_above_the_band_means_significant(draws):
    null, values = np.arange(float(draws)), np.arange(draws + 1) - 0.5
    significant = p_value(values, null[:, None]) <= 0.05
    np.testing.assert_array_equal(values > null_band(null)[1], significant)


def test_looking_at_many_statistics_keeps_the_level():
    worlds = np.random.default_rng(0).normal(size=(600, 40, 12)) * np.arange(1, 13)
    rejected = np.mean([joint_p_value(world[0], world[1:]) <= 0.05 for world in worlds])
    assert 0.025 < rejected < 0.075


def test_the_shuffle_gate_passes_one_striking_statistic_and_fails_none():
    null = np.random.default_rng(0).normal(size=(199, 3)) * [100, 1, 1]
    assert shuffled_refits("Null", "It", np.array([0, 6, np.nan]), null, "context").status == "pass"
    assert shuffled_refits("Null", "It", np.array([6.0, 0, 0]), null, "context").status == "fail"


def test_the_matched_gate_cautions_where_size_matters():
    assert matched_size("the count", 20, 18, 100, "context").status == "pass"
    assert matched_size("the count", 20, 7, 100, "context").status == "caution"


def test_a_large_group_is_not_shuffled_onto_neighbouring_groups():
    codes, rng = (
        np.r_[np.zeros(200, int), np.repeat(np.arange(1, 201), 4)],
        np.random.default_rng(0),
    )
    given = np.array([codes[group_permutation(codes, rng)][200::4] == 0 for _ in range(100)])
    assert abs(np.corrcoef(given[:, 1:].ravel(), given[:, :-1].ravel())[0, 1]) < 0.15


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("rank", [0, 300, 1100])
def test_a_wide_eigendecomposition_is_numpy_s(kind, rank):
    rows = np.random.default_rng(0).standard_normal((rank, 1100)) / np.arange(1, 1101) ** 0.5
    rows[:, 7] = 0
    scatter, error = rows.T @ rows / 1100, 100 * np.finfo(kind).eps
    values, vectors = eigh(scatter.astype(kind))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(scatter), atol=error)
    np.testing.assert_allclose(vectors * values @ vectors.T, scatter, atol=error)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(1100), atol=error)
