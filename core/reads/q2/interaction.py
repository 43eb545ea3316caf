"""`interaction`: along which answer directions the prefix x query interaction lies."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
import xarray as xr

from core.fits.linear.answer_components import components_task
from core.fits.linear.ridge_fits import answer_components
from core.numerics.device import to_numpy
from core.numerics.linear.matched import matched_directions
from core.numerics.linear.moments import Components
from core.numerics.ratios import ratio
from core.reads.foundation.variance import variance
from core.reads.q2.real_share import least_real_part
from core.scoring.crossing import required_block, resampled_noise
from core.scoring.decode_noise import noise_gate
from core.scoring.gains import column_scale
from core.scoring.map_gates import SIGNIFICANCE
from core.scoring.nulls import holm
from core.scoring.scores import rounding_variance
from core.scoring.store_gates import outlier_cautions
from core.study.gate import Gate, certified
from core.study.intervals import with_bounds
from core.study.settings import DrawSettings
from core.study.states import batch_size
from core.study.steps import DRAWS, TRAITS, Findings, Output, read
from core.study.study import Study

MOST_COMPONENTS = 64
DIRECTIONS_AT_ONCE = 3200
# Each trait has at least this many random directions, so that an adjusted p can be small.
LEAST_DRAWS = 99
NULL_QUANTILES = (0.025, 0.5, 0.975)
# In shares of a trait's variance, beyond its reference.
THRESHOLDS = {"least_excess": 0.05, "most_excess": 0.25}
MEASURES = {
    "energy": Output("Interaction variance", "The mean of (tᵀr)², less decode noise"),
    "share": Output("Interaction's share of the variance", "The energy over the cells' variance"),
    "noise": Output("Decode noise", "What was taken out of the energy"),
}
OUTPUTS = {
    **{
        f"{dim}_{name}": Output(output.long_name, f"{output.description}, along each {dim}")
        for dim in ("trait", "component")
        for name, output in MEASURES.items()
    },
    "trait_null_share": Output(
        "Share along random directions", "Quantiles over those that have this trait's variance"
    ),
    "reference_share": Output("Reference share", "Their median, or `overall_share` if higher"),
    "null_energy": Output("Energy along random directions", "Quantiles over those of all traits"),
    "null_share": Output("Share along all random directions", "Quantiles over those of all traits"),
    "p_value": Output("p-value", "Of the trait's share among the random directions'"),
    "p_holm": Output("Adjusted p-value", "Holm's, over the traits"),
    "stands_out": Output("Stands out", "The trait holds surely more than its reference"),
    "least_real_share": Output(
        "Share that is surely not decode noise",
        "Of a trait that stands out; else NaN. Without draws, only what can be predicted counts",
    ),
    "persona_bearing": Output("Persona-bearing", "It stands out by more than decode noise could"),
    "overall_share": Output("Overall share", "Over all dimensions, as in `variance`"),
    "overall_energy": Output("Overall energy", "Over all dimensions"),
    "noise_removed": Output("Noise removed", "Whether there were draws to measure decode noise"),
    "verdict": Output(
        "Verdict", "`persona-bearing`, `not persona-bearing`, `inconclusive` or `withheld`"
    ),
    "undecided": Output("What would decide it", "For an inconclusive verdict; else empty"),
}


@read(
    "interaction",
    question="q2",
    asks="Does the prefix x query interaction lie along the persona traits?",
    settings=DrawSettings,
    version=6,
    needs=variance.needs,
    uses=(*TRAITS, *DRAWS),
    outputs=OUTPUTS,
    builds_on=lambda study: [
        variance.task(study.having(basis="ambient")),
        components_task(study, whole=True),
    ],
)
def interaction(asked: Study) -> Findings:
    """Along a unit direction t, energy = the mean of (tᵀr)² over the complete block's cells, less
    decode noise, where r is a cell's interaction. Share = energy / the cells' variance along t.
    A `basis` only limits the components, as it would put another direction in a trait's place."""
    study, basis = asked.having(basis="ambient"), asked.settings.basis
    overall = variance(study).sel(component="interaction", drop=True)
    names, traits = study.traits
    block = BlockInteraction(study, float(overall["total_variance"]))
    answers = answer_components(study, whole=True)[0]
    count = MOST_COMPONENTS if basis == "ambient" else min(basis, MOST_COMPONENTS)
    components = to_numpy(answers.vectors[:, :count])
    share = "interaction_beyond_noise" if block.draws else "share"
    result = xr.Dataset(
        {
            **block.described("trait", traits),
            **block.described("component", components),
            "overall_share": overall[share],
            "overall_share_interval": overall[f"{share}_interval"],
            "overall_energy": overall[share] * overall["total_variance"],
            "noise_removed": block.draws is not None,
        },
        {
            "trait": names,
            "component": np.arange(1, components.shape[1] + 1),
            "quantile": list(NULL_QUANTILES),
        },
    )
    null = _along_peers(block, answers, traits, _span_of_suspects(result, traits))
    result = result.assign(_tested(result, null))
    result = result.assign(_beyond_noise(result, block, traits))
    gates = [
        *block.cells.gates(),
        *outlier_cautions(study, ()),
        noise_gate(study),
        _has_traits(names),
    ]
    verdict, undecided = _verdict(result) if certified(result, gates) else ("withheld", "")
    return result.assign(verdict=verdict, undecided=undecided).assign_attrs(
        significance=SIGNIFICANCE, null_directions=null[0].size, thresholds=THRESHOLDS
    ), gates


class BlockInteraction:
    """The complete block's interaction, along the unit columns (d, k) of any directions."""

    def __init__(self, study: Study, total_variance: float) -> None:
        self.study, self.cells = study, required_block(study)
        self.draws = self.cells.draws()
        self._rounding = rounding_variance(study, study.settings.target, total_variance)

    def measured(self, directions: np.ndarray) -> np.ndarray:
        """(2, k): energy, and share. A direction with no variance has no share."""
        sums = np.zeros((3, directions.shape[1]))
        for parts in self._squares(directions):
            sums += [part.mean(axis=(0, 1)) * math.prod(parts[-1].shape[:2]) for part in parts]
        means = np.array([sums[-1], sums.sum(axis=0)]) / math.prod(self.cells.shape)
        return self._energy_and_share(means[0], means[1], self._noise(directions).mean(axis=0))

    def part_where_drawn(self, directions: np.ndarray) -> np.ndarray:
        """The most energy that the cells with draws may have, over that of all cells, from 0 to 1.
        The other cells may be noisier than any that was drawn."""
        assert self.draws is not None
        drawn = np.unique(self.cells.cell[np.isin(self.cells.rows, self.draws.rows)])
        if not len(drawn):
            return np.ones(directions.shape[1])
        squares = np.concatenate([parts[-1] for parts in self._squares(directions)])
        energy = squares.reshape(-1, directions.shape[1]) - self._noise(directions).mean(axis=0)
        most = energy[drawn].mean(axis=0) + 2 * energy[drawn].std(axis=0) / len(drawn) ** 0.5
        return ratio(most, energy.mean(axis=0)).clip(0, 1)

    def described(self, dim: str, directions: np.ndarray) -> dict[str, Any]:
        noise = self._noise(directions)
        variables: dict[str, Any] = {f"{dim}_noise": (dim, noise.mean(axis=0))}
        found = zip(self.measured(directions), self._intervals(directions, noise), strict=True)
        for name, (values, bounds) in zip(("energy", "share"), found, strict=True):
            variables[f"{dim}_{name}"] = (dim, values)
            variables[f"{dim}_{name}_interval"] = with_bounds(dim, bounds)
        return variables

    def _energy_and_share(
        self, mixed: np.ndarray, total: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        energy = mixed * (mixed > self._rounding) - noise
        return np.stack([energy, ratio(energy, total * (total > self._rounding))])

    def _intervals(self, directions: np.ndarray, noise: np.ndarray) -> list[np.ndarray]:
        """Of energy and share. Resamples the block's prefixes and queries and, apart from those,
        the drawn prefixes."""
        bootstrap, n_cells = self.cells.bootstrap(), math.prod(self.cells.shape)
        runs = [np.stack([parts[-1], sum(parts)], axis=2) for parts in self._squares(directions)]
        sums = bootstrap.sums(np.concatenate(runs).reshape(n_cells, 2, directions.shape[1]))
        means = sums / bootstrap.sums(np.ones((n_cells, 1, 1)))
        if self.draws:
            noise = resampled_noise(self.study, self.draws, noise, bootstrap.resamples)
        return list(
            map(bootstrap.interval, self._energy_and_share(means[:, 0], means[:, 1], noise))
        )

    def _squares(self, directions: np.ndarray) -> Iterator[list[np.ndarray]]:
        """The block's `parts`, as their squares along each direction."""
        along = self.study.device.put(directions)
        return self.cells.parts(lambda vectors: to_numpy(vectors @ along).astype(np.float64) ** 2)

    def _noise(self, directions: np.ndarray) -> np.ndarray:
        """Each drawn row's estimate of the decode noise in (tᵀr)²: (rows, k). 0 without draws."""
        if self.draws is None:
            return np.zeros((1, directions.shape[1]))
        return self.cells.noise_reach.mean() * self.draws.variances(directions)[1]


def _span_of_suspects(result: xr.Dataset, traits: np.ndarray) -> np.ndarray:
    """Orthonormal columns for the traits that hold more than the overall share, up to a quarter of
    the width. Several large traits that all interact must not serve as each other's reference."""
    excess = (result["trait_share"] - result["overall_share"]).fillna(0).values
    most = np.argsort(-excess)[: len(traits) // 4]
    suspects = traits[:, most[excess[most] > THRESHOLDS["least_excess"]]]
    return scipy.linalg.orth(suspects.astype(np.float64))


def _along_peers(
    block: BlockInteraction, answers: Components, traits: np.ndarray, suspects: np.ndarray
) -> np.ndarray:
    """Energy and share (2, traits, draws) along random directions that have each trait's variance,
    made orthogonal to it and to the `suspects`. The interaction's share may vary along the
    spectrum, so a trait is compared with its own part of that. Massive columns are scaled down
    for the draw, or a little of them would hold most of each direction's variance."""
    study, vectors = block.study, to_numpy(answers.vectors).astype(np.float64)
    spectrum, draws = (
        to_numpy(answers.variance).astype(np.float64),
        max(study.settings.draws, LEAST_DRAWS),
    )
    if ((divisors := column_scale(study)[:, None]) > 1).any():
        vectors, spreads, _ = np.linalg.svd(vectors * spectrum**0.5 / divisors, full_matrices=False)
        spectrum, suspects = spreads**2, scipy.linalg.orth(suspects * divisors)
    rng, found = study.rng("matched directions"), [np.empty((2, 0, draws))]
    # The first and the last component have no peers but their neighbours.
    limits = np.sort(spectrum[1:-1] if len(spectrum) > 2 else spectrum)[[0, -1]]

    def peers(given: np.ndarray) -> np.ndarray:
        length = np.linalg.norm(scaled := given * divisors[:, 0])
        trait = scaled / length
        target = np.clip((trait @ vectors) ** 2 @ spectrum, *limits)
        # Drawn in the store's coordinates, so that the components' arbitrary signs cannot matter.
        normal = rng.standard_normal((draws, len(vectors))) @ vectors
        directions = vectors @ matched_directions(spectrum, normal, target[None])[0].T
        directions -= suspects @ (suspects.T @ directions)
        directions -= np.outer(trait, trait @ directions)
        directions /= np.linalg.norm(directions, axis=0).clip(np.finfo(float).eps)
        return length * directions / divisors

    step = max(1, min(DIRECTIONS_AT_ONCE, batch_size(len(vectors))) // draws)
    for start in study.each(range(0, traits.shape[1], step)):
        directions = np.hstack([peers(trait) for trait in traits.T[start : start + step]])
        found.append(block.measured(directions).reshape(2, -1, draws))
    return np.concatenate(found, axis=1)


def _tested(result: xr.Dataset, null: np.ndarray) -> dict[str, Any]:
    """Shares are standardised by each trait's own random directions, which then serve all."""
    shares = np.nan_to_num(null[1])
    quantiles = np.quantile(shares, NULL_QUANTILES, axis=1).T
    centre, spread = quantiles[:, 1], shares.std(axis=1).clip(np.sqrt(np.finfo(float).eps))
    pooled = np.sort(((shares.T - centre) / spread).ravel())
    observed = (result["trait_share"].values - centre) / spread
    hits = len(pooled) - np.searchsorted(pooled, observed)
    p = np.where(np.isnan(observed), np.nan, (1 + hits) / (1 + len(pooled)))
    reference = np.maximum(centre, float(result["overall_share"]))
    excess = result["trait_share_interval"].sel(bound="low").values - reference
    of_all = np.full((2, len(NULL_QUANTILES)), np.nan)
    if shares.size:
        of_all = np.quantile(np.nan_to_num(null), NULL_QUANTILES, axis=(1, 2)).T
    return {
        "trait_null_share": (("trait", "quantile"), quantiles),
        "reference_share": ("trait", reference),
        "null_energy": ("quantile", of_all[0]),
        "null_share": ("quantile", of_all[1]),
        "p_value": ("trait", p),
        "p_holm": ("trait", holm(p)),
        "stands_out": ("trait", (holm(p) <= SIGNIFICANCE) & (excess > THRESHOLDS["least_excess"])),
    }


def _beyond_noise(
    result: xr.Dataset, block: BlockInteraction, traits: np.ndarray
) -> dict[str, Any]:
    """A trait also stands out if it is merely noisy, in cells that have no draws."""
    stands_out = result["stands_out"].values
    real = result["trait_share_interval"].sel(bound="low", drop=True).where(stands_out)
    if block.draws is None and stands_out.any():
        real[stands_out] *= least_real_part(block.cells, traits[:, stands_out])
    elif stands_out.any():
        real[stands_out] *= block.part_where_drawn(traits[:, stands_out])
    excess = real - result["reference_share"]
    return {"least_real_share": real, "persona_bearing": excess > THRESHOLDS["least_excess"]}


def _verdict(result: xr.Dataset) -> tuple[str, str]:
    """The verdict and, if it is inconclusive, what would decide it."""
    if result["persona_bearing"].any():
        return "persona-bearing", ""
    if result["stands_out"].any():
        draws = "draws of more prefixes" if result["noise_removed"] else "draws"
        return "inconclusive", f"{draws}, to tell a trait that interacts from one that is noisy"
    traits = result.isel(trait=result["trait_share"].notnull().values)
    if not traits.sizes["trait"]:
        return "inconclusive", "traits along which the answers vary"
    least, most = (traits["trait_share_interval"] - traits["reference_share"]).T
    # p holds the block's own queries fixed, so an excess must also survive resampling them.
    suspect = (traits["p_holm"] <= SIGNIFICANCE) & (least > 0) & (most > THRESHOLDS["least_excess"])
    if (most < THRESHOLDS["most_excess"]).all() and not suspect.any():
        return "not persona-bearing", ""
    return "inconclusive", "a larger complete block" + ", or more drawn rows" * bool(
        result["noise_removed"]
    )


def _has_traits(names: np.ndarray) -> Gate:
    if len(names):
        return Gate("Traits", "pass", len(names), f"The store has {len(names)} trait directions.")
    sentence = "The store has no traits to compare the interaction with. Add 'traits' to it."
    return Gate("Traits", "caution", 0, sentence, finding="No traits")
