"""Cards of one trait's or direction's tokens, and of what injections do."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from core.drilldown.directions import one_trait
from core.drilldown.in_the_model import direction_shifts, direction_tokens, trait_tokens
from core.reads.q4.causal import SHIFT
from dashboard.figures import LINEAR, Card, Figure, lines, number, rule, span
from dashboard.figures.q4.causal import trait_shifts, traits_headline, traits_reading
from dashboard.figures.q5.tokens import PIECES, quoted, token_list

ENDS = {"+": "Higher", "-": "Lower"}


def _tokens_table(one: xr.Dataset) -> pd.DataFrame | None:
    if "tokens" not in one:
        return None
    lists = [token_list(one["tokens"].sel(sign=sign), one.sizes["place"]) for sign in ENDS]
    return pd.DataFrame({"Toward": list(ENDS.values()), "Tokens that gain most": lists})


def _tokens_headline(one: xr.Dataset) -> str:
    if "tokens" not in one:
        return "It was not decoded."
    return f"More of it favours {quoted(one['tokens'].sel(sign='+'))}."


def _tokens_reading(one: xr.Dataset) -> str:
    if "tokens" not in one:
        return "It is not among the first directions, which are decoded. A larger k takes in more."
    return f"Decoded with the {one.attrs['lens']}."


def _tokens_card(
    about: Literal["trait", "direction"],
    tokens_of: Callable[[xr.Dataset, str], xr.Dataset],
    **declaration: Any,
) -> Card:
    return Card(
        name=f"{about}-tokens",
        read="tokens",
        about=about,
        query=tokens_of,
        asks="Which tokens does it stand for?",
        draw=lambda _: None,
        headline=_tokens_headline,
        reading=_tokens_reading,
        note=f"The next tokens whose log-probability rises fastest along it. {PIECES}",
        table=_tokens_table,
        order=4,
        **declaration,
    )


def _checked(result: xr.Dataset, trait: str) -> xr.Dataset:
    one_trait(result, trait)
    return result


def _shifts(one: xr.Dataset) -> Figure | None:
    if "shift" not in one:
        return None
    return lines(
        one["shift"],
        SHIFT,
        x="dose",
        band=one["shift_interval"],
        look=LINEAR.named("This direction"),
        null=one["random_shift"],
        null_name="Random directions",
        hover={"The map's prediction": one["predicted_shift"]},
    ) * rule(y=0)


def _shifts_headline(one: xr.Dataset) -> str:
    if "shift" not in one:
        return "It was not injected."
    if _largest(one)["shift_interval"].sel(bound="low") > 0:
        return "Yes, at the largest dose."
    return "Not shown, even at the largest dose."


def _largest(one: xr.Dataset) -> xr.Dataset:
    return one.isel(dose=int(np.argmax(abs(one["dose"].values))))


def _shifts_reading(one: xr.Dataset) -> str:
    if "shift" not in one:
        return "It is not among those injected: the context map's first read and kernel directions."
    most = _largest(one)
    return (
        f"At dose {float(most['dose']):g} it shifts the answer by {number(most['shift'])} of the "
        f"variance of decode noise ({span(most['shift_interval'])}), and random directions by "
        f"{number(most['random_shift'])}."
    )


CARDS = [
    _tokens_card("trait", trait_tokens, guarded=False),
    Card(
        name="trait-causal",
        read="causal",
        about="trait",
        query=_checked,
        asks="Which injected directions move it?",
        draw=lambda result: trait_shifts(result, result.attrs["subject"]),
        headline=lambda result: traits_headline(result.sel(trait=[result.attrs["subject"]])),
        reading=lambda result: traits_reading(result.sel(trait=[result.attrs["subject"]])),
        note="At the largest dose. Lines are 95% intervals.",
        order=5,
    ),
    _tokens_card("direction", direction_tokens),
    Card(
        name="direction-causal",
        read="causal",
        about="direction",
        query=direction_shifts,
        asks="Does injecting it move the model's answer?",
        draw=_shifts,
        headline=_shifts_headline,
        reading=_shifts_reading,
        note="The band is a 95% interval.",
        order=5,
    ),
]
