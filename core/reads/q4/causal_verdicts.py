"""The verdicts and the gates of `causal`. Each verdict needs an interval that speaks for it."""

import xarray as xr

from core.reads.q4.causal_effects import ACTIVE_FROM, ALIKE_WITHIN, MOST_INERT_SHARE
from core.study.gate import Gate, Remedy, certified

LEAST_SHIFT = 0.05  # of the variance of decode noise
LEAST_STEER = 0.5  # deviations of a trait's decode noise
STEERS_FROM = 0.2  # of those: a bare test against 0 would be wrong for one trait in 20
LEAST_SWAP = 0.05  # of the way to the donor's answer
MOST_EMPTY = 0.05
THRESHOLDS = {
    "least_shift": LEAST_SHIFT,
    "most_inert_share": MOST_INERT_SHARE,
    "active_from": ACTIVE_FROM,
    "alike_within": ALIKE_WITHIN,
    "least_steer": LEAST_STEER,
    "steers_from": STEERS_FROM,
    "least_swap": LEAST_SWAP,
}


def judged(result: xr.Dataset, of_map: list[Gate]) -> tuple[xr.Dataset, list[Gate]]:
    """The result with its verdicts, and the gates `of_map` with its own."""
    result = result.assign(swap_verdict=_of_swaps(result))
    if "steered" in result.dims:
        result["steer_verdict"] = _of_steering(result)
    gates = [*of_map, _positive_control(result), _against_random(result), _answered(result)]
    result["verdict"] = _of_kernel(result) if certified(result, gates) else "withheld"
    return result.assign_attrs(THRESHOLDS), gates


def dose_size(result: xr.Dataset) -> Gate:
    share = float(result["move_length"].max() / result["context_length"])
    sentence = f"The longest move is {share:.0%} of the length of a context state"
    if share <= 1:
        return Gate("Dose size", "pass", share, f"{sentence}.")
    sentence += ", and may wreck it whatever the direction. Try smaller doses."
    return Gate("Dose size", "caution", share, sentence, finding="A dose is very large")


def _bounds(result: xr.Dataset, name: str, **place: object) -> tuple[xr.DataArray, xr.DataArray]:
    interval = result[f"{name}_interval"].sel(place, drop=True)
    return interval.sel(bound="low", drop=True), interval.sel(bound="high", drop=True)


def _first(rules: dict[str, xr.DataArray]) -> xr.DataArray:
    """The first word whose rule holds."""
    said = xr.DataArray("inconclusive")
    for word, holds in reversed(rules.items()):
        said = xr.where(holds, word, said)
    return said.astype(object)


def _moves_answers(result: xr.Dataset, family: str) -> xr.DataArray:
    large = result["pooled_shift"].sel(family=family, drop=True) >= LEAST_SHIFT
    return large & (_bounds(result, "pooled_shift", family=family)[0] > 0)


def _of_kernel(result: xr.Dataset) -> str:
    """By the injections, which are equally long in every family, averaged over the doses."""
    least, same, more, most = (
        _bounds(result, "kernel_over_random", factor=factor) for factor in result["factor"].values
    )
    stands_apart = (_bounds(result, "top_excess")[0] > 0) | (same[1] < 0)
    below_top, moves = _bounds(result, "kernel_excess")[1] < 0, _moves_answers(result, "kernel")
    rules = {
        "inert": _moves_answers(result, "top") & below_top & stands_apart,
        "active": moves & (least[0] > 0) & (more[0] > 0),
        "like random": moves & (least[0] > 0) & (most[1] < 0),
    }
    return _first(rules).item()


def _of_steering(result: xr.Dataset) -> xr.DataArray:
    low, high = _bounds(result, "steer_excess")
    nothing = (low > -LEAST_STEER) & (high < LEAST_STEER)
    return _first(
        {"no effect": nothing, "steers": low > STEERS_FROM, "reverses": high < -STEERS_FROM}
    )


def _of_swaps(result: xr.Dataset) -> xr.DataArray:
    """Against the unrelated donor: any new answer is part of the way to the donor's."""
    low, high = _bounds(result, "swap_excess", control="unrelated donor")
    goes = (low > 0) & (_bounds(result, "swap_share", swap="context")[0] > 0)
    return _first({"no transfer": high < LEAST_SWAP, "transfers": goes})


def _positive_control(result: xr.Dataset) -> Gate:
    """Whether an edit that should work does, so that one which does nothing means something."""
    name, worked = "Positive control", []
    if "steered" in result.dims and _bounds(result, "steer_mean")[0] > 0:
        worked.append("adding a trait's direction moves the answers along that trait")
    if (result["swap_verdict"] == "transfers").any():
        worked.append("another prompt's context state moves the answers toward that prompt's")
    if worked:
        return Gate(name, "pass", len(worked), f"Edits can work here: {', and '.join(worked)}.")
    sentence = (
        "Neither a trait's direction nor another prompt's context state is shown to move the "
        "answers, so an edit that does nothing proves little. Try more prompts, or another layer."
    )
    return Gate(
        name, "caution", 0, sentence, finding="No edit is shown to work", remedy=_more(result)
    )


def _against_random(result: xr.Dataset) -> Gate:
    name, excess = "Top against random", float(result["top_excess"])
    low, high = map(float, _bounds(result, "top_excess"))
    sentence = (
        f"The top directions' shift less that of random ones is {excess:.2f} (95% interval "
        f"{low:.2f} to {high:.2f})"
    )
    if low > 0:
        return Gate(name, "pass", excess, f"{sentence}.")
    sentence += (
        ", so what the map reads is not shown to matter more to the model than any other "
        "direction. Try more prompts, or move every token of the answer too."
    )
    finding = "Top directions do not beat random ones"
    onward = Remedy("Move every token of the answer too", {"span": "onward"})
    return Gate(name, "caution", excess, sentence, finding=finding, remedy=onward)


def _answered(result: xr.Dataset) -> Gate:
    worst = float(result["empty"].max())
    sentence = f"Under any one move, at most {worst:.0%} of the answers are empty"
    if worst <= MOST_EMPTY:
        return Gate("Empty answers", "pass", worst, f"{sentence}.")
    sentence += ". They have no state, so its shift leaves them out. Try smaller doses."
    return Gate("Empty answers", "caution", worst, sentence, finding="Some answers are empty")


def _more(result: xr.Dataset) -> Remedy:
    return Remedy("Try more prompts", {"prompts": min(2000, 4 * result.sizes["prompt"])})
