import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsRegressor

from core.fits.nonlinear.tuning import downhill
from core.numerics import row_array
from core.numerics.device import Device, to_numpy
from core.numerics.nonlinear import exact_kernel, mlp
from core.numerics.nonlinear.kernel_ridge import Features
from core.numerics.nonlinear.neighbours import nearest, neighbour_mean
from core.numerics.nonlinear.network import Network
from core.numerics.nonlinear.product import product
from core.numerics.nonlinear.sample import Sample
from core.numerics.row_array import RowArray

LENGTH, PENALTY = 1.5, 0.3
GAMMA = 0.5 / LENGTH**2


def curved(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 3))
    y = np.stack([x[:, 0] * x[:, 1], np.cos(x[:, 2])], axis=1) + 0.1 * rng.standard_normal((n, 2))
    return Sample(x, y, rng.uniform(0.5, 2, n))


def predictions(features, train, x):
    return features.network(features.path(train).at(PENALTY))(x)


def exact_kernel_ridge(train, x):
    """scikit-learn's has no intercept: a huge constant in the kernel supplies a free one."""
    model = KernelRidge(alpha=PENALTY, kernel="precomputed")
    model.fit(rbf_kernel(train.inputs, gamma=GAMMA) + 1e7, train.targets, train.weights)
    return model.predict(rbf_kernel(x, train.inputs, gamma=GAMMA) + 1e7)


def test_nystrom_on_every_input_is_kernel_ridge():
    train, x = curved(60), curved(20, seed=1).inputs
    features = Features.nystrom(train.inputs, 60, LENGTH, np.random.default_rng(0))
    assert predictions(features, train, x) == pytest.approx(exact_kernel_ridge(train, x), abs=1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-5), ("float32", 2e-3)])
def test_nystrom_with_repeated_landmarks_is_finite_and_exact(precision, tolerance):
    train, x = curved(12)[np.arange(96) % 12], curved(20, seed=1).inputs
    put = Device("cpu", precision).put
    rounded = Sample(put(train.inputs), put(train.targets), put(train.weights))
    features = Features.nystrom(rounded.inputs, 96, LENGTH, np.random.default_rng(0))
    expected = exact_kernel_ridge(train, x)
    assert predictions(features, rounded, put(x)) == pytest.approx(expected, abs=tolerance)


def test_random_features_approximate_the_kernel():
    x = curved(30).inputs
    features = Features.fourier(x, 50_000, LENGTH, np.random.default_rng(0))(x)
    assert features @ features.T == pytest.approx(rbf_kernel(x, gamma=GAMMA), abs=0.02)


def test_a_streamed_fit_to_random_features_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(row_array, "BLOCK_ROWS", 16)
    train, x = curved(100), curved(40, seed=1).inputs
    features = Features.fourier(x, 32, LENGTH, np.random.default_rng(0))
    model = Ridge(PENALTY).fit(features(train.inputs), train.targets, train.weights)
    assert predictions(features, train, x) == pytest.approx(model.predict(features(x)), abs=1e-9)


@pytest.mark.parametrize("device", ["cpu", "torch:cpu"])
def test_neighbours_are_scikit_learns(device, monkeypatch):
    monkeypatch.setattr(row_array, "BLOCK_ROWS", 16)
    train, x = curved(80), curved(20, seed=1).inputs
    put = Device(device).put
    near, targets = nearest(put(x), put(train.inputs), 9), RowArray.of(put(train.targets))
    for count in (1, 5, 9):
        expected = KNeighborsRegressor(count).fit(train.inputs, train.targets).predict(x)
        assert np.asarray(neighbour_mean(targets, near[:, :count])) == pytest.approx(expected)


@pytest.mark.parametrize("device", ["cpu", "torch:cpu"])
def test_the_exact_kernel_in_panels_is_scikit_learns(device, monkeypatch):
    monkeypatch.setattr(exact_kernel, "LEAST_PANEL_ROWS", 16)
    train, x, put = curved(70), curved(20, seed=1).inputs, Device(device).put
    kernel, linear = rbf_kernel(train.inputs, gamma=GAMMA), 0.5 * train.inputs @ train.inputs.T
    model = KernelRidge(alpha=PENALTY, kernel="precomputed")
    dual = model.fit(kernel + PENALTY * linear, train.targets, train.weights).dual_coef_
    sample = Sample(*map(put, vars(train).values()))
    g, values = exact_kernel.exact_kernel_ridge(sample, LENGTH, PENALTY, 0.5, to_numpy)
    np.testing.assert_allclose(g(put(x)), rbf_kernel(x, train.inputs, gamma=GAMMA) @ dual)
    np.testing.assert_allclose(values, kernel @ dual)


def test_a_penalty_that_float32_loses_is_raised():
    train = Sample(*(one.astype("f4") for one in vars(curved(300)).values()))
    g, _ = exact_kernel.exact_kernel_ridge(train, 4.0, 1e-12)
    assert curved(50, 1).error(g(curved(50, 1).inputs)) < 0.5


def trained(unit=1.0):
    train, check = (
        Sample(s.inputs / 3**0.5, unit * s.targets, s.weights)
        for s in (curved(600), curved(200, 1))
    )
    ensemble = mlp.Ensemble(train, 32, 2, np.random.default_rng(0))
    converged = ensemble.train([train] * 2, [check] * 2)[1]
    missed = [check.targets - g(check.inputs) for g in ensemble.networks()]
    return np.var(missed, axis=(1, 2)) / check.targets.var(), converged


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_the_mlp_learns_curvature_in_any_unit(unit):
    with torch.no_grad():
        errors, converged = trained(unit)
    assert converged and errors.max() < 0.05 and errors[0] != errors[1]


def test_training_says_when_its_steps_ran_out(monkeypatch):
    monkeypatch.setattr(mlp, "MOST_STEPS", 16)
    monkeypatch.setattr(mlp, "MOST_EPOCHS", 0)
    assert not trained()[1]


@pytest.mark.parametrize("activation", ["gate", "cosine", "gaussian", "linear"])
def test_the_linear_part_is_autograds_mean_jacobian(activation):
    """The two inputs mirror each other, so every probe is one of them."""
    rng, x = np.random.default_rng(0), np.array([[0.9, 0.2], [-0.1, 0.2]])
    parameters = [rng.standard_normal(shape) for shape in [(2, 7), (7,), (7, 3), (3,)]]
    ours = Network(activation, *parameters, 0.3).linear_part(RowArray.of(x), rng)
    g = Network(activation, *map(torch.tensor, parameters), 0.3)
    theirs = torch.autograd.functional.jacobian(
        lambda shift: g(torch.tensor(x) + shift).mean(dim=0), torch.zeros(2, dtype=torch.float64)
    )
    np.testing.assert_allclose(ours(np.eye(2)) - ours(np.zeros((1, 2))), theirs.T)
    np.testing.assert_allclose(ours(x).mean(axis=0), g(torch.tensor(x)).mean(dim=0))


@pytest.mark.parametrize("least", range(5))
def test_downhill_finds_the_least(least):
    assert downhill(lambda index: abs(index - least), 5, 2) == least


def test_the_product_for_training_has_torch_s_gradients():
    factors = [torch.randn(2, *shape, dtype=torch.float64) for shape in ((3, 4), (4, 5))]
    torch.testing.assert_close(product(*factors), torch.matmul(*factors))
    assert torch.autograd.gradcheck(product, [one.requires_grad_() for one in factors])
