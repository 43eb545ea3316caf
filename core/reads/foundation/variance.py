"""`variance`: how the answers' variance divides between prefix, query and their interaction."""

from typing import Any

import numpy as np
import xarray as xr

from core.numerics.device import squared_norms
from core.protocol.ceilings import Draws
from core.protocol.crossing import CompleteBlock, complete_block
from core.protocol.decode_noise import ENOUGH_ROWS, fit_draws, noise_gate
from core.protocol.gate import Gate
from core.protocol.intervals import Bootstrap, with_bounds
from core.protocol.settings import DrawSettings
from core.protocol.steps import DRAWS, Findings, read
from core.protocol.study import Study
from data import Refusal

COMPONENTS = ["prefix", "query", "interaction"]
ENOUGH_GROUPS = 10


@read(
    "variance",
    question="foundation",
    asks="How much of the answer is fixed by the prefix, by the query, and only by both?",
    settings=DrawSettings,
    needs=("prefix_id", "query_id"),
    uses=DRAWS,
)
def variance(study: Study) -> Findings:
    """On the complete block, cell mean = μ + aₚ + b_q + r_pq. The shares are the sums over cells
    of ‖aₚ‖², ‖b_q‖² and ‖r_pq‖², each over their total."""
    block = complete_block(study)
    if block is None:
        raise Refusal(
            "No two prefixes meet the same two queries among these rows, so their effects cannot "
            "be told apart. Capture a complete block of prefixes and queries, or loosen the filter."
        )
    parts = _cell_parts(study, block)
    if not parts.any():
        raise Refusal("The answers do not vary within the complete block. Choose another target.")
    bootstrap = Bootstrap.over(study, *_cells_as_rows(block))
    sums, resampled = parts.sum(axis=0), bootstrap.sums(parts)
    result = xr.Dataset(
        {
            "share": ("component", _shares(sums)),
            "share_interval": with_bounds("component", bootstrap.interval(_shares(resampled))),
            "share_net": ("component", _net_shares(sums, block).clip(0)),
            "share_net_interval": with_bounds(
                "component", bootstrap.interval(_net_shares(resampled, block)).clip(0)
            ),
            "total_variance": sums.sum() / len(parts),
            "block_prefixes": block.shape[0],
            "block_queries": block.shape[1],
            "block_rows": len(block.rows),
            "row_in_block": ("row", np.isin(np.arange(study.store.n_rows), block.rows)),
            **_decode_noise(study, block, parts, bootstrap),
        },
        {"component": COMPONENTS},
    )
    return result, [block_size(block), noise_gate(study)]


def _cell_parts(study: Study, block: CompleteBlock) -> np.ndarray:
    """(cells, 3): ‖aₚ‖², ‖b_q‖² and ‖r_pq‖²."""
    xp, (n_prefixes, n_queries) = study.device.xp, block.shape
    prefix, query, _ = block.effects(study)
    rest = [squared_norms(xp.reshape(r, (-1, study.store.dim))) for r in block.interactions(study)]
    return np.column_stack(
        [
            np.repeat(squared_norms(prefix), n_queries),
            np.tile(squared_norms(query), n_prefixes),
            np.concatenate(rest),
        ]
    )


def _cells_as_rows(block: CompleteBlock) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    cells = np.arange(block.counts.size)
    return cells, dict(zip(("prefix", "query"), np.divmod(cells, block.shape[1]), strict=True))


def _shares(sums: np.ndarray) -> np.ndarray:
    total = sums.sum(axis=-1, keepdims=True)
    return sums / np.where(total > 0, total, np.nan)


def _net_shares(sums: np.ndarray, block: CompleteBlock) -> np.ndarray:
    """Shares of the random effects' variances. A prefix's mean also holds 1/Q of the interaction,
    and a query's 1/P, which is taken out here."""
    n_prefixes, n_queries = block.shape
    rest = sums[..., 2] / ((n_prefixes - 1) * (n_queries - 1))
    prefix = (sums[..., 0] / (n_prefixes - 1) - rest) / n_queries
    query = (sums[..., 1] / (n_queries - 1) - rest) / n_prefixes
    return _shares(np.stack([prefix, query, rest], axis=-1))


def block_draws(study: Study, block: CompleteBlock) -> Draws | None:
    """The draws that measure the block's decode noise: its own if it has enough, else all."""
    draws = fit_draws(study)
    if draws is None or np.isin(draws.rows, block.rows).sum() < ENOUGH_ROWS:
        return draws
    return draws.of(draws.rows[np.isin(draws.rows, block.rows)])


def _decode_noise(
    study: Study, block: CompleteBlock, parts: np.ndarray, bootstrap: Bootstrap
) -> dict[str, Any]:
    """The interaction's share, split into decode noise and the rest. Noise of variance σ² puts
    σ² (1 - 1/P)(1 - 1/Q) / (the cell's rows) into each cell's ‖r_pq‖²."""
    draws = block_draws(study, block)
    if draws is None:
        return {}
    rows, within = draws.rows, draws.variances()[1]
    reach = np.prod(1 - 1 / np.array(block.shape)) / block.counts.ravel()
    per_cell = np.column_stack([parts.sum(axis=1), parts[:, 2], reach])

    def split(sums: np.ndarray, noise_variance: np.ndarray) -> np.ndarray:
        total, interaction, reached = sums.T
        noise = np.minimum(noise_variance * reached, interaction)
        return np.stack([noise, interaction - noise]) / np.where(total > 0, total, np.nan)

    of_draws = Bootstrap([study.rows.prefix[rows]], bootstrap.resamples, study.rng("draws"))
    noise_sum, n_drawn = of_draws.sums(np.column_stack([within, np.ones(len(rows))])).T
    shares = split(per_cell.sum(axis=0), within.mean())
    bounds = bootstrap.interval(split(bootstrap.sums(per_cell), noise_sum / n_drawn).T)
    return {
        "noise_share": shares[0],
        "noise_share_interval": with_bounds((), bounds[0]),
        "interaction_beyond_noise": shares[1],
        "interaction_beyond_noise_interval": with_bounds((), bounds[1]),
        "drawn_rows": len(rows),
    }


def block_size(block: CompleteBlock) -> Gate:
    n_prefixes, n_queries = block.shape
    sentence = f"{n_prefixes:,} prefixes all meet the same {n_queries:,} queries"
    if min(block.shape) >= ENOUGH_GROUPS:
        return Gate("Complete block", "pass", min(block.shape), f"{sentence}.")
    sentence += (
        f". With fewer than {ENOUGH_GROUPS} on a side, the shares depend on the block's shape: "
        "quote the net shares, or capture a larger block."
    )
    return Gate("Complete block", "caution", min(block.shape), sentence)
