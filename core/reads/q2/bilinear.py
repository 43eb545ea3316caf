"""`bilinear`: how many prefix x query channels an additive map lacks, and what they close."""

from typing import Any

import numpy as np
import xarray as xr

from core.reads.q2.rank_sweep import RANKS, n_outputs, n_seeds, swept_ranks
from core.scoring.costs import rung_seconds
from core.scoring.curvature import answer_weightings
from core.scoring.gains import scaled_errors
from core.scoring.map_gates import directions_gate
from core.scoring.predictions import held_out, scored
from core.scoring.scores import Errors
from core.scoring.store_gates import MOST_SEEN_SHARE, fold_gates
from core.study import arms, folds
from core.study.gate import SIGNAL, Gate, Remedy, certified
from core.study.intervals import Bootstrap, with_bounds
from core.study.settings import STITCH, DrawSettings, RungSettings
from core.study.steps import TRAITS, Findings, Output, Task, read
from core.study.study import Study

# What the channels' gain is set against: the arm and the map, and their name in a sentence.
REFERENCES = {
    "mlp": (STITCH, "mlp", "The MLP on prefix and query"),
    "context": ("context", "ridge", "The context's ridge map"),
}
SIDES = ["prefix", "query", "answer"]
# Ranks whose R² differ by less than this are tied, however surely they differ.
LEAST_GAIN = 1e-4
LEAST_AGREEMENT = 0.8
MOST_PREFIX_SHARE = 0.5
MAY_BE_MEMORY = Gate(
    "Beyond each one's own effect",
    "caution",
    None,
    "The channels gain on held-out rows, but are not shown to explain more than an effect of each "
    "prefix plus one of each query. They may only remember those. Hold out both to tell.",
    finding="The gain may be memory",
    remedy=Remedy("Hold out both", {"folds": "both"}),
)
OUTPUTS = {
    "r2": Output("Held-out R²", "At each rank, as the mean of 3 seeds (1 with `quick`)"),
    "gain": Output("Gain in held-out R²", "Over rank 0, with a paired interval"),
    "gain_scaled": Output(
        "Gain, massive columns scaled",
        "With massive answer columns scaled down, where there are any. It then selects the rank",
    ),
    "selected_rank": Output(
        "Selected rank", "The smallest within one standard error, or 0.0001, of the best"
    ),
    "selected_gain": Output("Gain at the selected rank", "That which selected it"),
    "best_rank": Output("Best rank", "That of the highest score"),
    "standard_error": Output("Standard error", "Of the paired difference from the best rank"),
    "verdict": Output(
        "Verdict",
        "`interaction` if `selected_gain` is surely above 0 and is no memory; `inconclusive`; "
        "`withheld`",
    ),
    "live_channels": Output(
        "Channels in use", "A rank is a cap: how many its fits keep, on average"
    ),
    "r2_seed": Output("R² of one seed", "Each seed alone"),
    "seed_spread": Output("Spread over seeds", "Their standard deviation"),
    "converged": Output("Converged", "Whether every fit of that rank did"),
    "decay": Output("Weight decay", "As each fold chose it"),
    "reference_r2": Output(
        "Reference's R²", "Of the `mlp` on prefix and query, or of the `context` ridge map"
    ),
    "reference_gain": Output("Reference's gain", "Its R² less that of rank 0"),
    "share_closed": Output(
        "Share closed",
        "`gain` over `reference_gain`. It can pass 1. NaN unless the reference surely gains",
    ),
    "channel_fold": Output("Fold of the channels", "The one that agrees best with the others"),
    "channel_direction": Output(
        "Channel direction", "The unit u (`prefix`), v (`query`) and w (`answer`) of each channel"
    ),
    "channel_cosine": Output("Cosine", "Of each of those with each trait"),
    "channel_share": Output("Share of the answers' variance", "A channel's, on training rows"),
    "channel_agreement": Output(
        "Agreement across folds", "A channel's least cosine with its match in the other folds"
    ),
    "channel_prefix_share": Output(
        "Share of one prefix", "The most that one prefix holds of the variation in uᵀp"
    ),
}


class BilinearSettings(DrawSettings, RungSettings):
    """The capacity is that of the MLP which the channels are compared with."""


def _tasks(study: Study) -> list[Task]:
    references = [scored.task(study, arm, kind) for arm, kind, _ in REFERENCES.values()]
    return [swept_ranks.task(study), scored.task(study, STITCH, "ridge"), *references]


def _seconds(study: Study) -> float:
    """Per fold: the additive fits, and a path of decays for each seed and one to tune. Then the
    stitch's networks, which may be cached already."""
    store = study.store
    n, entries = store.n_rows, store.sizes["prefix"] + store.sizes["query"]
    span = min(entries, 2 * store.dim)
    step = 2 * RANKS[-1] * (n * (1200 + 2 * n_outputs(study)) + 4 * entries * span)
    flops = 80 * (1 + n_seeds(study)) * step + 100 * entries * span**2
    return study.settings.n_folds * (0.2 + flops / 1.2e11) + rung_seconds(study, STITCH, "mlp")


@read(
    "bilinear",
    question="q2",
    asks="Through how many channels does the query modulate the prefix?",
    settings=BilinearSettings,
    version=4,
    outputs=OUTPUTS,
    needs=arms.NEEDS[STITCH],
    uses=TRAITS,
    builds_on=_tasks,
    seconds=_seconds,
)
def bilinear(study: Study) -> Findings:
    """answer = A p + B q + Σᵢ (uᵢᵀp)(vᵢᵀq) wᵢ, at each rank, on the ladder's folds."""
    result = by_rank(study)
    rank = int(result["selected_rank"])
    result = result.merge(_shares_closed(study)).merge(_channels(study, rank))
    result.attrs |= {
        "least_gain": LEAST_GAIN,
        "least_agreement": LEAST_AGREEMENT,
        "most_prefix_share": MOST_PREFIX_SHARE,
    }
    gates = [
        *fold_gates(study),
        directions_gate(study.split, "channels"),
        seen := _seen_inputs(study),
    ]
    gates += [_signal(result.sel(rank=rank)), _convergence(result)]
    gates += [_reference(result.sel(reference=name)) for name in REFERENCES]
    sure = result["selected_gain_interval"].values[0] > 0
    if sure and seen.status != "pass" and not _is_beyond_effects(study, rank):
        sure, gates = False, [*gates, MAY_BE_MEMORY]
    word = "interaction" if sure else "inconclusive"
    result["verdict"] = word if certified(result, gates) else "withheld"
    return result, [*gates, *([_agreement(result), _one_prefix(result)] if rank else [])]


def _is_beyond_effects(study: Study, rank: int) -> bool:
    """Whether the channels agree with what is left of the answers once each prefix and each query
    has its own effect. Where prefixes meet queries like themselves, a product can stand in for
    the effect of a query that it has met."""
    agreement = swept_ranks(study)["saved"][:, RANKS.index(rank), :, 2].mean(axis=1)
    bootstrap = Bootstrap.over(study, study.split.scored)
    return bool(bootstrap.interval(bootstrap.sums(agreement))[0] > 0)


def _errors(study: Study, saved: np.ndarray, scale: np.ndarray | None = None) -> Errors:
    """Of the additive map, less what the channels `saved` (scored row, ..., 3). With a `scale`, the
    answers' columns are divided by it."""
    additive = scaled_errors(held_out(study, STITCH), scale)
    saved = saved[..., int(scale is not None)]
    column = (-1, *[1] * (saved.ndim - 1))
    sst = np.broadcast_to(additive.sst.reshape(column), saved.shape)
    return Errors(additive.sse.reshape(column) - saved, sst)


def by_rank(study: Study) -> xr.Dataset:
    """R² at each rank, averaged over seeds, and the least rank within a standard error of the best.

    That error is of the paired difference. The error of R² itself comes mostly from which groups
    are held out, and every rank shares it.
    """
    swept, bootstrap = swept_ranks(study), Bootstrap.over(study, study.split.scored)
    saved, by_seed = swept["saved"].mean(axis=2), _errors(study, swept["saved"]).r2
    errors, scale = _errors(study, saved), answer_weightings(study)[-1]
    r2, resampled, massive = errors.r2, errors.resampled_r2(bootstrap), scale is not None
    judged = _errors(study, saved, scale)
    gain, gains = judged.r2 - judged.r2[0], judged.resampled_r2(bootstrap)
    best, bounds = int(np.argmax(gain)), bootstrap.interval(gains - gains[:, :1])
    error = np.ma.masked_invalid(gains - gains[:, [best]]).std(axis=0).filled(np.nan)
    selected = int(np.argmax(~(gain[best] - gain > np.maximum(error, LEAST_GAIN))))
    return xr.Dataset(
        {
            "r2": ("rank", r2),
            "r2_interval": with_bounds("rank", bootstrap.interval(resampled)),
            "gain": ("rank", r2 - r2[0]),
            "gain_interval": with_bounds("rank", bootstrap.interval(resampled - resampled[:, :1])),
            "standard_error": ("rank", error),
            "best_rank": RANKS[best],
            "selected_rank": RANKS[selected],
            "selected_gain": gain[selected],
            "selected_gain_interval": with_bounds((), bounds[selected]),
            "gain_scaled": ("rank", np.where(massive, gain, np.nan)),
            "gain_scaled_interval": with_bounds("rank", np.where(massive, bounds, np.nan)),
            "r2_seed": (("rank", "seed"), by_seed),
            "seed_spread": (
                "rank",
                by_seed.std(axis=1, ddof=1) if n_seeds(study) > 1 else r2 * np.nan,
            ),
            "live_channels": ("rank", swept["live"].mean(axis=(0, 2))),
            "converged": ("rank", swept["converged"].all(axis=(0, 2))),
            "decay": ("fold", swept["decay"]),
        },
        {"rank": list(RANKS), "fold": np.arange(len(study.split))},
    )


def _shares_closed(study: Study) -> xr.Dataset:
    """gain(rank) over each reference's gain on the stitch's ridge map; NaN unless that is sure."""
    bootstrap = Bootstrap.over(study, study.split.scored)
    errors = _errors(study, swept_ranks(study)["saved"].mean(axis=2))
    r2, resampled, found = errors.r2, errors.resampled_r2(bootstrap), []
    for arm, kind, _ in REFERENCES.values():
        reference = held_out(study, arm, kind).errors
        gap, gaps = reference.r2 - r2[0], reference.resampled_r2(bootstrap) - resampled[:, 0]
        bounds = bootstrap.interval(gaps)
        sure = bounds[0] > LEAST_GAIN and reference.r2 > 0
        shares = (resampled - resampled[:, :1]) / np.where(sure & (gaps > 0), gaps, np.nan)[:, None]
        variables = {
            "reference_r2": reference.r2,
            "reference_gain": gap,
            "reference_gain_interval": with_bounds((), bounds),
            "share_closed": ("rank", (r2 - r2[0]) / (gap if sure else np.nan)),
            "share_closed_interval": with_bounds("rank", bootstrap.interval(shares)),
        }
        found.append(xr.Dataset(variables))
    return xr.concat(found, "reference", data_vars="all").assign_coords(reference=list(REFERENCES))


def _channels(study: Study, rank: int) -> dict[str, Any]:
    """The selected rank's channels, from the fold whose channels agree best with the others'."""
    swept, indices = swept_ranks(study), range(len(study.split))
    directions = [swept[f"directions-{fold}-{rank}"] for fold in indices]
    agreement = [_best_matches(directions, fold) for fold in indices]
    fold = max(indices, key=lambda fold: (np.nansum(agreement[fold]), len(directions[fold])))
    (names, traits), (energy, prefix_share) = study.traits, swept[f"summary-{fold}-{rank}"].T
    shown = _signed(directions[fold], traits)
    variance = scaled_errors(held_out(study, STITCH), answer_weightings(study)[-1]).sst.mean()
    return {
        "channel": np.arange(1, len(shown) + 1),
        "side": SIDES,
        "trait": names,
        "channel_fold": fold,
        "channel_direction": (("channel", "side", "dim"), shown),
        "channel_cosine": (("channel", "side", "trait"), shown @ traits),
        "channel_share": ("channel", energy / variance),
        "channel_agreement": ("channel", agreement[fold]),
        "channel_prefix_share": ("channel", prefix_share),
    }


def _best_matches(directions: list[np.ndarray], fold: int) -> np.ndarray:
    """Per channel of this fold, the mean over the other folds of the least |cosine| among u, v and
    w with its best match there. NaN where there is no other fold."""
    own = directions[fold]
    matches = [
        np.abs(np.einsum("isd,jsd->ijs", own, other)).min(axis=2).max(axis=1, initial=0)
        for index, other in enumerate(directions)
        if index != fold
    ]
    return np.mean(matches, axis=0, dtype=float) if matches else np.full(len(own), np.nan)


def _signed(directions: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """The same channels, with v and w each towards its nearest trait, or else its largest entry."""
    entries = directions @ traits if traits.size else directions
    signs = np.where(entries.max(axis=2) + entries.min(axis=2) < 0, -1, 1)
    signs[:, 0] = signs[:, 1] * signs[:, 2]
    return directions * signs[..., None].astype(directions.dtype)


def _seen_inputs(study: Study) -> Gate:
    shares = {
        what: folds.seen_share(study.split, study.inputs(arm).content)
        for what, arm in (("query", "bare_query"), ("prefix", "prefix_end"))
    }
    what, share = max(shares.items(), key=lambda item: item[1])
    sentence = f"{share:.0%} of held-out rows have a {what} that was also trained on"
    if share <= MOST_SEEN_SHARE:
        return Gate("Inputs seen in training", "pass", share, f"{sentence}.")
    sentence += ", so part of the MLP's gain may be memory. Hold out both to rule that out."
    remedy, finding = Remedy("Hold out both", {"folds": "both"}), "The MLP may be remembering"
    return Gate(
        "Inputs seen in training", "caution", share, sentence, finding=finding, remedy=remedy
    )


def _signal(selected: xr.Dataset) -> Gate:
    r2, (low, high) = float(selected["r2"]), selected["r2_interval"].values
    sentence = (
        f"Held-out R² at the selected rank is {r2:.3f} (95% interval {low:z.3f} to {high:z.3f})"
    )
    if low > 0:
        return Gate(SIGNAL, "pass", r2, f"{sentence}.")
    sentence += ", so prefix and query are not shown to predict anything. Add more of each."
    return Gate(SIGNAL, "fail", r2, sentence, finding="Nothing is predicted")


def _convergence(result: xr.Dataset) -> Gate:
    late = result["rank"].values[~result["converged"].values]
    if not len(late):
        return Gate("Convergence", "pass", 0, "Every fit converged.")
    sentence = (
        f"Some fits of rank {', '.join(map(str, late))} were still improving at their last step, "
        "so those scores may be low. Compare another seed."
    )
    return Gate("Convergence", "caution", len(late), sentence, finding="Some fits were cut short")


def _reference(found: xr.Dataset) -> Gate:
    reference, (low, high) = found["reference"].item(), found["reference_gain_interval"].values
    name = "Nonlinear gain" if reference == "mlp" else "Gap to context"
    gain = float(found["reference_gain"])
    sentence = (
        f"{REFERENCES[reference][2]} has R² {float(found['reference_r2']):.3f}, {gain:+z.3f} on "
        f"the additive model (95% interval {low:z.3f} to {high:z.3f})"
    )
    if found["share_closed"].count():
        return Gate(name, "pass", gain, f"{sentence}.")
    sentence += ". That is no sure gain, so no share of it is given. More groups would narrow it."
    return Gate(name, "caution", gain, sentence, finding="No sure gain to compare with")


def _agreement(result: xr.Dataset) -> Gate:
    agreement = result["channel_agreement"].values
    steady = int((agreement >= LEAST_AGREEMENT).sum())
    sentence = (
        f"{steady} of {len(agreement)} channels recur in the other folds, with cosines of at least "
        f"{LEAST_AGREEMENT}"
    )
    if steady == len(agreement):
        return Gate("Channels recur", "pass", steady, f"{sentence}.")
    sentence += ". Do not name the others by their traits."
    return Gate("Channels recur", "caution", steady, sentence, finding="Some channels do not recur")


def _one_prefix(result: xr.Dataset) -> Gate:
    share = result["channel_prefix_share"].values
    lone = int((share > MOST_PREFIX_SHARE).sum())
    if not lone:
        return Gate("Many prefixes", "pass", lone, "No channel rests on a single prefix.")
    sentence = (
        f"{lone} of {len(share)} channels mostly set one prefix, such as an empty one, against all "
        "the rest. Filter it out to count the channels among the others."
    )
    return Gate("Many prefixes", "caution", lone, sentence, finding="A channel rests on one prefix")
