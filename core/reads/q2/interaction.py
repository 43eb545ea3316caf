"""`interaction`: along which answer directions the prefix x query interaction lies."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import xarray as xr

from core.numerics.device import squared_norms, to_numpy
from core.protocol.answer_components import components_task
from core.protocol.crossing import CompleteBlock, complete_block
from core.protocol.decode_noise import noise_gate
from core.protocol.fits import answer_components
from core.protocol.gate import Gate
from core.protocol.intervals import Bootstrap, with_bounds
from core.protocol.map_gates import SIGNIFICANCE
from core.protocol.nulls import holm, p_value
from core.protocol.scores import rounding_variance
from core.protocol.settings import DrawSettings
from core.protocol.steps import DRAWS, TRAITS, Findings, read
from core.protocol.study import Study
from core.reads.foundation.variance import block_draws, block_size, variance

MOST_COMPONENTS = 64
# Null directions per draw: at least one for each trait, so that an adjusted p can be small.
LEAST_PER_DRAW = 5
NULL_QUANTILES = (0.025, 0.5, 0.975)


@read(
    "interaction",
    question="q2",
    asks="Does the prefix x query interaction lie along the persona traits?",
    settings=DrawSettings,
    needs=variance.needs,
    uses=(*TRAITS, *DRAWS),
    builds_on=lambda study: [variance.task(study), components_task(study, whole=True)],
)
def interaction(study: Study) -> Findings:
    """Along a unit direction t, energy = the mean of (tᵀr)² over the complete block's cells, less
    decode noise, where r is a cell's interaction. Share = energy / the cells' variance along t."""
    overall = variance(study).sel(component="interaction", drop=True)
    names, traits = study.traits
    block = Block(study, float(overall["total_variance"]))
    found = answer_components(study, whole=True)[0]
    kept = slice(None if study.settings.basis == "ambient" else study.settings.basis)
    vectors, variances = to_numpy(found.vectors[:, kept]), to_numpy(found.variance[kept])
    null = block.measured(matched_directions(study, vectors, variances, len(names)))
    components = vectors[:, :MOST_COMPONENTS]
    share = "interaction_beyond_noise" if block.draws else "share"
    result = xr.Dataset(
        {
            **block.described("trait", traits),
            **block.described("component", components),
            "null_energy": ("quantile", np.nanquantile(null[0], NULL_QUANTILES)),
            "null_share": ("quantile", np.nanquantile(null[1], NULL_QUANTILES)),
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
        {"significance": SIGNIFICANCE, "null_directions": null.shape[1]},
    )
    result = result.assign(_tested(result, null))
    gates = [block_size(block.cells), noise_gate(study), _has_traits(names)]
    result["verdict"] = _verdict(result, gates)
    return result, gates


def matched_directions(
    study: Study, vectors: np.ndarray, variances: np.ndarray, n_traits: int
) -> np.ndarray:
    """Unit columns Σ^½ g, for the answers' covariance Σ and standard normal g.

    A trait is a difference of answers, so it lies along their large directions, as everything in
    them does. Against isotropic directions, every trait would stand out.
    """
    count = study.settings.draws * max(LEAST_PER_DRAW, n_traits)
    normal = study.rng("matched directions").standard_normal((len(vectors), count))
    directions = (vectors * np.sqrt(variances)) @ (vectors.T @ normal.astype(vectors.dtype))
    return directions / np.linalg.norm(directions, axis=0)


class Block:
    """The complete block's interaction, along the unit columns (d, k) of any directions."""

    def __init__(self, study: Study, total_variance: float) -> None:
        self.cells = cast(CompleteBlock, complete_block(study))  # or `variance` has refused
        self.study, self.draws = study, block_draws(study, self.cells)
        self._effects = self.cells.effects(study)[:2]
        self._rounding = rounding_variance(study, study.settings.target, total_variance)
        # The part of one answer's decode noise that a cell's interaction holds.
        self._reach = np.prod(1 - 1 / np.array(self.cells.shape)) * np.mean(1 / self.cells.counts)

    def measured(self, directions: np.ndarray) -> np.ndarray:
        """(2, k): energy, and share. A direction with no variance has no share."""
        along = self.study.device.put(directions)
        mixed = sum(part.sum(axis=0) for part in self._squares(directions)) / self.cells.counts.size
        total = mixed + sum(squared_norms((e @ along).T) / len(e) for e in self._effects)
        energy = mixed * (mixed > self._rounding) - self._noise(directions).mean(axis=0)
        return np.stack([energy, energy / np.where(total > self._rounding, total, np.nan)])

    def described(self, dim: str, directions: np.ndarray) -> dict[str, Any]:
        energy, share = self.measured(directions)
        return {
            f"{dim}_energy": (dim, energy),
            f"{dim}_energy_interval": with_bounds(dim, self._interval(directions)),
            f"{dim}_share": (dim, share),
            f"{dim}_noise": (dim, self._noise(directions).mean(axis=0)),
        }

    def _interval(self, directions: np.ndarray) -> np.ndarray:
        """Resamples the block's prefixes and queries and, apart from those, the drawn prefixes."""
        study, cells = self.study, np.arange(self.cells.counts.size)
        sides = dict(zip(("prefix", "query"), np.divmod(cells, self.cells.shape[1]), strict=True))
        bootstrap = Bootstrap.over(study, cells, sides)
        samples = _means(bootstrap, np.concatenate(list(self._squares(directions))))
        if self.draws:
            drawn = [study.rows.prefix[self.draws.rows]]
            of_draws = Bootstrap(drawn, bootstrap.resamples, study.rng("draws"))
            samples -= _means(of_draws, self._noise(directions))
        return bootstrap.interval(samples)

    def _squares(self, directions: np.ndarray) -> Iterator[np.ndarray]:
        """(tᵀr)² for a run of cells at a time: (cells, k)."""
        device = self.study.device
        along = device.put(directions)
        for run in self.cells.interactions(self.study):
            projected = device.xp.reshape(run, (-1, len(directions))) @ along
            yield to_numpy(projected).astype(np.float64) ** 2

    def _noise(self, directions: np.ndarray) -> np.ndarray:
        """Each drawn row's estimate of the decode noise in (tᵀr)²: (rows, k). 0 without draws."""
        if self.draws is None:
            return np.zeros((1, directions.shape[1]))
        return self._reach * self.draws.variances(directions)[1]


def _means(bootstrap: Bootstrap, values: np.ndarray) -> np.ndarray:
    sums = bootstrap.sums(np.column_stack([values, np.ones(len(values))]))
    return sums[:, :-1] / sums[:, -1:]


def _tested(result: xr.Dataset, null: np.ndarray) -> dict[str, Any]:
    """A trait must beat the null in energy and in share. Energy alone would flag every trait of
    large variance, and share alone every one that holds little but noise."""
    observed = np.stack([result["trait_energy"], result["trait_share"]])
    p = p_value(observed, null.T[:, :, None]).max(axis=0)
    typical = max(float(result["null_energy"].sel(quantile=0.5)), 0)
    sure = result["trait_energy_interval"].sel(bound="low").values > typical
    return {
        "p_value": ("trait", p),
        "p_holm": ("trait", holm(p)),
        "persona_bearing": ("trait", (holm(p) <= SIGNIFICANCE) & sure),
    }


def _verdict(result: xr.Dataset, gates: list[Gate]) -> str:
    if any(gate.status == "fail" for gate in gates):
        return "withheld"
    if result["persona_bearing"].any():
        return "persona-bearing"
    shown = result["overall_share_interval"].sel(bound="low") > 0 and result["null_energy"].any()
    return "not persona-bearing" if shown and result.sizes["trait"] else "inconclusive"


def _has_traits(names: np.ndarray) -> Gate:
    if len(names):
        return Gate("Traits", "pass", len(names), f"The store has {len(names)} trait directions.")
    sentence = "The store has no traits to compare the interaction with. Add 'traits' to it."
    return Gate("Traits", "caution", 0, sentence)
