"""One typed prompt at a time: calls for a `ModelProcess`, which keeps the model and maps loaded."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from core.applying.calibration import prediction_errors
from core.applying.predictor import Predictor
from core.jobs.request import Request
from core.model.source import ModelSource
from core.reads.live import UNCHECKED_MODEL
from core.study.gate import Gate
from core.study.study import Study
from data import Refusal
from data.corpus import Messages

if TYPE_CHECKING:
    from core.model.language_model import LanguageModel
    from core.model.prompting import Prompter

_loaded: dict[tuple[ModelSource, str], "LanguageModel"] = {}


class Subject(NamedTuple):
    """The store and settings of `request`, as that store has been `since` a time, and its model."""

    request: Request
    since: float
    model: str


class Forecast(NamedTuple):
    """What `Predictor` gives for the prompt, by arm: `context`, and `prefix_end` if it can."""

    arms: dict[str, xr.Dataset]
    cautions: list[Gate]


class Generated(NamedTuple):
    """A real answer. Unless it is empty, it has a `state` (dim,) and `percentiles` (trait,)."""

    text: str
    state: np.ndarray | None = None
    percentiles: np.ndarray | None = None


def prepare(subject: Subject) -> None:
    """Most of a first prompt's wait, done while it is typed. No model is loaded or fetched, and a
    store's maps are made ready only if it has been predicted from before."""
    import transformers

    import core.model.prompting  # noqa: F401

    _ = transformers.AutoModelForCausalLM, transformers.AutoTokenizer, transformers.PreTrainedModel
    study = _study_of(subject.request)
    if prediction_errors.task(study).stored(study) is not None:
        _predictors(subject)


def forecast(subject: Subject, prefix: Messages, query: str) -> Forecast:
    prompter, predictors = _for_text(subject, prefix, query), _predictors(subject)
    found = next(prompter.states([(prefix, query)], predictors["context"].study.layer))
    if not found.fits.all():
        raise Refusal(f"The model takes {prompter.model.max_tokens:,} tokens. Shorten the prompt.")
    if not _has_live_prefix_ends(subject):
        predictors = {"context": predictors["context"]}
    arms = {arm: one(getattr(found, arm)).isel(prompt=0) for arm, one in predictors.items()}
    cautions = [gate for one in predictors.values() for gate in one.cautions]
    return Forecast(arms, cautions if prompter.is_checked else [UNCHECKED_MODEL, *cautions])


def generate(subject: Subject, prefix: Messages, query: str, seed: int) -> Generated:
    predictor = _predictors(subject)["context"]
    text, state = _for_text(subject, prefix, query).answer(
        prefix, query, predictor.study.layer, seed
    )
    if state is None or predictor.study.settings.target not in ("answer", "mean_draws"):
        return Generated(text)
    return Generated(text, state, predictor.percentiles(predictor.values_of(state[None]))[0])


def _for_text(subject: Subject, prefix: Messages, query: str) -> "Prompter":
    """With a template of its own, since a template remembers the prefixes that it has met."""
    prompter = _prompter(subject)
    model, typed = prompter.model, [query, *(message.content for message in prefix)]
    for token in model.tokenizer.added_tokens_decoder.values():
        if token.special and any(token.content in text for text in typed):
            raise Refusal(f"The model would read {token.content} as a command. Leave it out.")
    return replace(prompter, model=model.rendered(model.rendering))


@lru_cache(1)
def _prompter(subject: Subject) -> "Prompter":
    from core.model.prompting import Prompter  # these import torch
    from core.model.stored import load_for

    study, device = subject.request.study(), subject.request.device
    store = study.store
    if (key := (ModelSource.of(store, subject.model), device)) not in _loaded:
        _prompter.cache_clear()  # or two models would be in memory at once
        _loaded.clear()
        _loaded[key] = load_for(store, *key)
    return Prompter.checked(store, _loaded[key], study.layer)


@lru_cache(2)
def _has_live_prefix_ends(subject: Subject) -> bool:
    """An imported `prefix_end` may have been read at another token than a typed prefix's is."""
    from core.model.matching import gives_prefix_ends

    prompter = _prompter(subject)
    return gives_prefix_ends(prompter.model, prompter.store, subject.request.study().layer)


@lru_cache(2)
def _predictors(subject: Subject) -> dict[str, Predictor]:
    found = predictors_of(subject.request)
    for one in found.values():  # a first prediction makes all that the later ones need
        one(np.zeros((1, one.study.store.dim)))
    return found


def predictors_of(request: Request) -> dict[str, Predictor]:
    """By arm, for the store and settings of a request."""
    study = _study_of(request)
    found = {"context": Predictor(study, "context")}
    with suppress(Refusal):  # a store may have no prefixes, or too few
        found["prefix_end"] = Predictor(study, "prefix_end", labels=())
    return found


def _study_of(request: Request) -> Study:
    return request.study().having(basis="ambient")
