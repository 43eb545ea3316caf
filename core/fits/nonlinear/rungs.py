"""The nonlinear rungs of each arm, fitted once per fold and shared by every read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from core.fits.linear.ridge_fits import answer_basis, fitted_ridge, ridge_fits
from core.fits.nonlinear.capacity import Capacity
from core.fits.nonlinear.residuals import Encoder, Learnt, Regression, Residuals
from core.fits.nonlinear.tuning import CURVED_RUNGS, SEEDS, Tuned, Tuner
from core.numerics.device import Array, Device
from core.numerics.linear.ridge import Ridge
from core.numerics.nonlinear.network import Network
from core.study.arms import unseen_folds
from core.study.memory.fit_arrays import FitArrays
from core.study.per_fold import PerFold, pieces_of
from core.study.settings import STITCH, RungSettings
from core.study.steps import Pieces, SharedFit, Task, shared_fit
from core.study.study import Study

SEED_NAMES = tuple(f"seed{seed}" for seed in range(SEEDS))
# The linear part of the rung that did best on the inner folds.
LINEAR_PART = "linear"
SUMMARIES = ("inner_gain", "converged", "tunable", "capacity", "exact", "last_doubling", "shape")


@dataclass(frozen=True)
class Refit:
    """Ridge's own fit to a network's values: (x - x̄) linear + offset."""

    linear: Array
    offset: Array


@dataclass(frozen=True)
class Correction:
    """What a rung adds to its fold's ridge map: (g(u(x)) - ridge's fit to g) outputs.

    It is smooth, and holds all of the rung's curvature. It is exactly 0, with no hidden unit,
    where the inner folds showed no gain. `outputs` (m, d) are the answer directions that g writes.
    """

    encoder: Encoder
    network: Network
    refit: Refit
    outputs: Array

    def __call__(self, x: Array) -> Array:
        straight = (x - self.encoder.mean) @ self.refit.linear + self.refit.offset
        return (self.network(self.encoder(x)) - straight) @ self.outputs

    @classmethod
    def of(cls, problem: Residuals, networks: Sequence[Learnt]) -> "Correction":
        """That of the mean of a tuned rung's `networks`."""
        return cls.mean_of(problem.encoder, problem.outputs, _refitted(problem, networks))

    @classmethod
    def mean_of(
        cls, encoder: Encoder, outputs: Array, parts: Sequence[tuple[Network, Refit]]
    ) -> "Correction":
        """Cuts `encoder` and `outputs` to the components that the networks read and write."""
        networks, refits = zip(*parts, strict=True)
        network = Network.mean_of(networks)
        linear = sum(refit.linear for refit in refits) / len(refits)
        refit = Refit(linear, sum(refit.offset for refit in refits) / len(refits))
        reads, writes = len(network.weight), len(network.offset)
        return cls(encoder.leading(reads), network, refit, outputs[:writes])


def _refitted(problem: Residuals, networks: Sequence[Learnt]) -> list[tuple[Network, Refit]]:
    """Each network with ridge's fit to it; the zero network if there are none."""
    device = problem.study.device
    if not networks:
        return [(Network.zero(device), Refit(device.zeros(problem.inputs.dim, 0), device.zeros(0)))]
    fits = problem.ridge([g.values for g in networks], [problem.whole] * len(networks))
    return [(g.network, Refit(*fit)) for g, fit in zip(networks, fits, strict=True)]


def encoder_of(study: Study, arm: str, fold: int) -> Encoder:
    blocks = ("prefix_end", "bare_query") if arm == STITCH else (arm,)
    fits = [(study.inputs(block), ridge_fits(study, block)[fold]) for block in blocks]
    return Encoder.of(study, fits, study.split.train[fold])


def residuals_of(study: Study, arm: str, fold: int, for_mlp: bool = False) -> Residuals:
    """What an arm's ridge map leaves on one fold's training rows; `for_mlp`, only in the components
    that the MLP reads and writes."""
    fit, basis = ridge_fits(study, arm)[fold], answer_basis(study, fold)
    train, inputs, encoder = (
        study.split.train[fold],
        study.inputs(arm),
        encoder_of(study, arm, fold),
    )
    linear = Regression(inputs, study.answers, train, fit, basis)
    if not for_mlp:
        return Residuals(study, linear, encoder)
    capacity = Capacity.of(study, len(inputs.distinct(train)[0]), len(encoder.centre))
    return Residuals(study, linear, encoder.leading(capacity.reads), capacity.writes)


def ridge_tasks(study: Study, arm: str) -> list[Task]:
    return [fitted_ridge.task(study, arm, False)]


@shared_fit("networks", builds_on=ridge_tasks, settings=RungSettings, of_training_rows=True)
def fitted_networks(study: Study, arm: str) -> Pieces:
    """The MLP alone, which many reads need without the far slower kernel: each fold's corrections,
    its `inner_gain`, whether it `converged`, and whether it had groups enough to be `tunable`."""
    fitted_ridge(study, arm, False)  # first, so that it has every BLAS thread
    return _of_each_fold(study, partial(_networks_of_fold, study, arm))


@shared_fit(
    "rungs",
    builds_on=lambda study, arm: [fitted_networks.task(study, arm)],
    version=7,
    settings=RungSettings,
    of_training_rows=True,
)
def fitted_rungs(study: Study, arm: str) -> Pieces:
    """Each fold's other corrections, and a summary of the tuning of all.

    Per (fold, rung): `inner_gain`, `converged`, and `capacity` in features, landmarks or units.
    Per fold: whether the kernel is `exact`; the inner gain of the `last_doubling` of capacity,
    where the folds hold out the arm's input; whether it had groups enough to be `tunable`; and
    the `shape` (distinct inputs, rank).
    """
    fitted_networks(study, arm)
    return _of_each_fold(study, partial(_rungs_of_fold, study, arm))


def fit_of(rung: str) -> SharedFit:
    """The shared fit that holds a rung's corrections, or those of another name."""
    return fitted_networks if rung in ("mlp", *SEED_NAMES) else fitted_rungs


@shared_fit(
    "tuning",
    builds_on=lambda study, arm, rung: [fit_of(rung).task(study, arm)],
    settings=RungSettings,
    of_training_rows=True,
)
def kept_tuning(study: Study, arm: str, rung: str) -> Pieces:
    """The summaries of the fit that holds a rung. A kernel of several GB soon leaves the cache, and
    must not be fitted again for the sake of a few numbers."""
    fit = fit_of(rung)(study, arm)
    return ((name, fit[name]) for name in SUMMARIES if name in fit)


def tuning_task(study: Study, arm: str, mlp_alone: bool = False) -> Task:
    return kept_tuning.task(study, arm, "mlp" if mlp_alone else "nystrom")


def tuning_of(study: Study, arm: str, mlp_alone: bool = False) -> FitArrays:
    """The summaries of `fitted_rungs`, or else of `fitted_networks`."""
    return tuning_task(study, arm, mlp_alone).run(study)


def _of_each_fold(study: Study, pieces: Callable[[int], Pieces]) -> Pieces:
    return chain.from_iterable(study.map(lambda fold: list(pieces(fold)), range(len(study.split))))


def _networks_of_fold(study: Study, arm: str, fold: int) -> Pieces:
    problem = residuals_of(study, arm, fold, for_mlp=True)
    tuned = Tuner(problem, problem.answers).tuned("mlp")
    seeds = _refitted(problem, tuned.networks)
    parts = {name: seeds[seed % len(seeds)] for seed, name in enumerate(SEED_NAMES)}
    summaries = {"inner_gain": tuned.inner_gain, "converged": tuned.converged}
    return _pieces(problem, fold, parts, summaries)


def _rungs_of_fold(study: Study, arm: str, fold: int) -> Pieces:
    problem, mlp = residuals_of(study, arm, fold), fitted_networks(study, arm)
    tuner = Tuner(problem, problem.answers)
    tuned = {rung: tuner.tuned(rung) for rung in CURVED_RUNGS if rung != "mlp"}
    parts = {rung: _refitted(problem, found.networks)[0] for rung, found in tuned.items()}
    tuned["mlp"] = Tuned(inner_gain=mlp["inner_gain"][fold], converged=mlp["converged"][fold])
    gains = {rung: tuned[rung].inner_gain for rung in CURVED_RUNGS}
    if (best := max(gains, key=gains.__getitem__)) == "mlp":
        mean = corrections(study, arm, best)[fold]
        parts[LINEAR_PART] = _linear_part(problem, mean.network, mean.refit)
    else:
        parts[LINEAR_PART] = _linear_part(problem, *parts[best])
    capacity, unseen = tuner.capacity, study.settings.folds == unseen_folds(study.store, arm)
    summaries = {
        "inner_gain": list(gains.values()),
        "converged": [tuned[rung].converged for rung in CURVED_RUNGS],
        "capacity": [capacity.features, capacity.landmarks, capacity.units],
        "exact": tuner.exact,
        "last_doubling": tuner.last_doubling(gains) if unseen else np.nan,
        "shape": [len(problem.distinct), len(problem.fit.spectrum)],
    }
    return _pieces(problem, fold, parts, summaries)


def _linear_part(problem: Residuals, network: Network, refit: Refit) -> tuple[Network, Refit]:
    """The network made affine, with its own refit. A network that only memorises each group's
    effect improves the linear map through that refit, which is no curvature."""
    if not len(network.offset):
        return network, refit
    return network.linear_part(problem.encoded, problem.study.rng("probes")), refit


def _pieces(
    problem: Residuals,
    fold: int,
    parts: dict[str, tuple[Network, Refit]],
    summaries: dict[str, Any],
) -> Pieces:
    """Of the encoder and the outputs, only as much is kept as any of the networks uses."""
    networks = [network for network, _ in parts.values()]
    encoder = problem.encoder.leading(max(len(one.weight) for one in networks))
    yield from _named("encoder", pieces_of(fold, encoder))
    yield f"outputs+{fold}", problem.outputs[: max(len(one.offset) for one in networks)]
    for name, (network, refit) in parts.items():
        yield from _named(f"{name}-network", pieces_of(fold, network))
        yield from _named(f"{name}-refit", pieces_of(fold, refit))
    for name, value in (summaries | {"tunable": bool(problem.held)}).items():
        yield name, np.array([value])


def _named(name: str, pieces: Pieces) -> Pieces:
    return ((f"{name}+{key}", array) for key, array in pieces)


class _Corrections(Sequence[Correction]):
    """Each fold's is moved to the device on access. Its network stays in float32."""

    def __init__(self, arrays: FitArrays, names: Sequence[str], device: Device) -> None:
        self._arrays, self._device = arrays, device
        self._encoders = PerFold(Encoder, arrays, device, "encoder+")
        self._parts = [
            (
                PerFold(Network, arrays, device.at("float32"), f"{name}-network+"),
                PerFold(Refit, arrays, device, f"{name}-refit+"),
            )
            for name in names
        ]

    def __len__(self) -> int:
        return len(self._encoders)

    def __getitem__(self, fold: Any) -> Any:
        outputs = self._arrays.on(self._device, f"outputs+{range(len(self))[fold]}")
        parts = [(networks[fold], refits[fold]) for networks, refits in self._parts]
        return Correction.mean_of(self._encoders[fold], outputs, parts)


def corrections(
    study: Study, arm: str, rung: str, device: Device | None = None
) -> Sequence[Correction]:
    """A rung's correction in each fold, or that of `LINEAR_PART` or one of `SEED_NAMES`. On a torch
    `device` it can be differentiated."""
    names = SEED_NAMES if rung == "mlp" else (rung,)
    return _Corrections(fit_of(rung)(study, arm), names, device or study.device)


def _corrected(ridge: Ridge, correction: Correction, x: Array) -> Array:
    return ridge(x) + correction(x)


def curved_maps(rung: str, study: Study, arm: str) -> list[Callable[[Array], Array]]:
    pairs = zip(ridge_fits(study, arm), corrections(study, arm, rung), strict=True)
    return [partial(_corrected, ridge, correction) for ridge, correction in pairs]
