"""`hessian`: along how many directions of the context the MLP curves each trait."""

import numpy as np
import xarray as xr
from pydantic import Field

from core.fits.linear.basis import OUTSIDE_BASIS, basis_gates, outside_basis
from core.fits.linear.frames import frame_of, frame_task
from core.fits.nonlinear.rungs import fitted_networks
from core.geometry.hessian import Spectrum, spectrum_from_products
from core.numerics.ratios import ratio
from core.reads.geometry.curvature import fold_curvatures, summed_products
from core.scoring.costs import rung_seconds
from core.scoring.predictions import held_out, scored
from core.scoring.store_gates import fold_gates
from core.study.gate import Gate
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import DrawSettings, RungSettings
from core.study.steps import TRAITS, Findings, Output, Task, read
from core.study.study import Study

LEAST_GAIN = 0.01
MOST_RESIDUAL = 1e-3
DENSITY_BINS = 41
OUTPUTS = {
    "eigenvalues": Output("Eigenvalue", "The top k by magnitude"),
    "residual": Output("Residual", "‖Hv − λv‖ of each"),
    "spread": Output("Spread over starts", "The range of each over the eigensolver's starts"),
    "density": Output(
        "Share of the eigenvalues", "Estimated, at each `level`, a fraction of the largest size"
    ),
    "participation_ratio": Output(
        "Participation ratio",
        "The squared sum of all magnitudes over their sum of squares: how many directions curve",
    ),
    "top_k_participation_ratio": Output("Participation ratio, top k", "Of the top k alone"),
    "gain_unseen": Output("Gain on unseen contexts", "The MLP's R² on the trait, less ridge's"),
    "quadratic_correlation": Output(
        "Quadratic correlation", "Of the Hessian's quadratic form with ridge's held-out errors"
    ),
    "certified": Output("Certified", "Whether the trait's spectrum may be quoted"),
    "verdict": Output("Verdict", "`bends`, `inconclusive`, `outside the basis` or `withheld`"),
}


class HessianSettings(DrawSettings, RungSettings):
    k: int = Field(8, ge=1, le=64, title="Eigenvalues", description="How many to find per trait.")
    n_starts: int = Field(
        3, ge=1, le=10, title="Starts", description="Random starts of the eigensolver."
    )


def _tasks(study: Study) -> list[Task]:
    unseen = [scored.task(study.unseen("context"), "context", kind) for kind in ("ridge", "mlp")]
    own = [fitted_networks.task(study, "context"), scored.task(study, "context", "ridge")]
    return [frame_task(study, "context", "none"), *own, *unseen]


@read(
    "hessian",
    question="geometry",
    asks="Along how many directions of the context does each trait curve?",
    settings=HessianSettings,
    version=2,
    outputs=OUTPUTS,
    needs=TRAITS,
    builds_on=_tasks,
    seconds=lambda study: 2 * rung_seconds(study, "context", "mlp"),
)
def hessian(study: Study) -> Findings:
    """The spectrum of Σ^½ H Σ^½ / σ, where H is the trait's Hessian averaged over held-out rows,
    Σ the contexts' covariance, and σ the trait's deviation: so it is free of all units."""
    (names, traits), dim = study.traits, study.store.dim
    held, folds = held_out(study, "context"), fold_curvatures(study)
    truth, linear = held.projected(traits)
    varies = held.errors_along(traits).sst.any(axis=0)
    deviations = np.where(varies, truth.std(axis=0), np.inf)
    root = frame_of(study, "context", "none").sigma_sqrt
    sides = [root @ fold.projection * np.sqrt(len(fold.coordinates) / len(truth)) for fold in folds]
    k, per_trait, quadratics = min(study.settings.k, dim), [], []
    for direction in study.each((traits / deviations).T):
        cores = [fold.along(direction) for fold in folds]
        products, rng = summed_products(sides, cores), study.rng("lanczos")
        spectrum = spectrum_from_products(products, dim, k, study.settings.n_starts, True, rng)
        per_trait.append(_of_spectrum(spectrum))
        parts = [fold.quadratic(core) for fold, core in zip(folds, cores, strict=True)]
        quadratics.append(np.concatenate(parts))
    result = xr.concat(per_trait, "trait", data_vars="all").assign_coords(
        trait=names, component=np.arange(1, k + 1), level=np.linspace(-1, 1, DENSITY_BINS)
    )
    result = result.assign(
        _unseen_gain(study, traits) | _agreement(study, np.transpose(quadratics), truth - linear)
    )
    result["certified"] = _shown_to_curve(result) & _solved(result)
    outside = outside_basis(study, traits)
    words = [np.array(word) for word in (OUTSIDE_BASIS, "bends", "withheld")]
    cases = [outside, result["certified"].values, _shown_to_curve(result).values]
    result["verdict"] = "trait", np.select(cases, words, "inconclusive")
    result.attrs |= {"least_gain": LEAST_GAIN, "most_residual": MOST_RESIDUAL}
    gates = [*fold_gates(study), curvature_gate(result), lanczos_gate(result)]
    return result, gates + basis_gates(study, names, outside)


def _of_spectrum(spectrum: Spectrum) -> xr.Dataset:
    """`density` is the share of the eigenvalues at each `level`, a fraction of the largest size."""
    largest, density = abs(spectrum.eigenvalues[0]) or 1.0, spectrum.density
    shares = np.zeros(DENSITY_BINS)
    if density is not None:
        bins = np.rint(((density.nodes / largest).clip(-1, 1) + 1) * (DENSITY_BINS - 1) / 2)
        np.add.at(shares, bins.astype(int), density.weights)
    return xr.Dataset(
        {
            "eigenvalues": ("component", spectrum.eigenvalues),
            "residual": ("component", spectrum.residuals),
            "spread": ("component", spectrum.spread),
            "density": ("level", shares),
            "participation_ratio": spectrum.whole_participation_ratio,
            "top_k_participation_ratio": spectrum.top_k_participation_ratio,
        }
    )


def _unseen_gain(study: Study, traits: np.ndarray) -> dict[str, xr.DataArray]:
    """Each trait's R² under the network less that under ridge, on contexts that are wholly new."""
    unseen, count = study.unseen("context"), traits.shape[1]
    gain, bounds = np.full(count, np.nan), np.full((count, 2), np.nan)
    if unseen.can_split:
        ridge, mlp = (
            held_out(unseen, "context", kind).errors_along(traits) for kind in ("ridge", "mlp")
        )
        bootstrap = Bootstrap.over(unseen, unseen.split.scored)
        gain = mlp.r2 - ridge.r2
        bounds = bootstrap.interval(mlp.resampled_r2(bootstrap) - ridge.resampled_r2(bootstrap))
    return {
        "gain_unseen": xr.DataArray(gain, dims="trait"),
        "gain_unseen_interval": with_bounds("trait", bounds),
    }


def _agreement(study: Study, quadratics: np.ndarray, missed: np.ndarray) -> dict[str, xr.DataArray]:
    """The held-out correlation of the Hessian's own quadratic form with what ridge misses."""

    def correlation(sums: np.ndarray) -> np.ndarray:
        return ratio(sums[..., 0], np.sqrt(sums[..., 1] * sums[..., 2]))

    terms = np.stack([quadratics * missed, quadratics**2, missed**2], axis=-1)
    bootstrap = Bootstrap.over(study, study.split.scored)
    bounds = bootstrap.interval(correlation(bootstrap.sums(terms)))
    return {
        "quadratic_correlation": xr.DataArray(correlation(terms.sum(axis=0)), dims="trait"),
        "quadratic_correlation_interval": with_bounds("trait", bounds),
    }


def _shown_to_curve(result: xr.Dataset) -> xr.DataArray:
    low = result.sel(bound="low", drop=True)
    gains = (result["gain_unseen"] >= LEAST_GAIN) & (low["gain_unseen_interval"] > 0)
    return gains & (low["quadratic_correlation_interval"] > 0)


def _solved(result: xr.Dataset) -> xr.DataArray:
    largest = abs(result["eigenvalues"]).max("component")
    return result["residual"].max("component") <= MOST_RESIDUAL * largest


def curvature_gate(result: xr.Dataset) -> Gate:
    """A network has curvature even in a linear world, so held-out rows must bear it out."""
    count, total = int(_shown_to_curve(result).sum()), result.sizes["trait"]
    sentence = (
        f"For {count} of {total} traits the network beats ridge on unseen contexts, by "
        f"{LEAST_GAIN} or more and with its interval above 0, and its Hessian predicts what ridge "
        "misses."
    )
    if count < total:
        sentence += " Any other curvature may be the network's own. More groups would tell."
    finding = "No curvature is borne out"
    return Gate("Held-out curvature", "pass" if count else "fail", count, sentence, finding=finding)


def lanczos_gate(result: xr.Dataset) -> Gate:
    unsolved = int((~_solved(result)).sum())
    if not unsolved:
        sentence = f"Every residual ‖Hv - λv‖ is within {MOST_RESIDUAL:.1%} of the largest |λ|."
        return Gate("Eigensolver", "pass", 0, sentence)
    sentence = f"The eigensolver stopped short on {unsolved} traits, which are withheld. Lower k."
    return Gate("Eigensolver", "caution", unsolved, sentence, finding="Some spectra are unsolved")
