"""A paper's methods section and its references, written from the sidecars of its figures."""

from collections.abc import Iterable, Mapping
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import xarray as xr

from core.study.intervals import RESAMPLES_PER_DRAW
from dashboard.export.bibliography import references
from dashboard.export.captions import filter_phrase, folds_phrase, map_phrase
from dashboard.export.headlines import macro_name
from dashboard.export.latex import escaped
from dashboard.figures import counted, listed, name_of, number, span
from data import Store

METHODS, REFERENCES = "methods.tex", "references.bib"
STATES = {
    "context": "the context state",
    "prefix_end": "the prefix-end state",
    "bare_query": "the bare-query state",
}
SIZES = {"row": "rows", "prefix": "prefixes", "query": "queries", "trait": "traits", "dim": "width"}
GROUPINGS = {
    "id": "groups by id",
    "similar": "near-duplicates held out together",
    "screened": "rows with a near-duplicate in training not scored",
}
SAMPLING = {"temperature": "temperature", "top_k": "top-k", "max_new_tokens": "a token limit of"}
Sidecar = Mapping[str, Any]


def corpus_of(store: Store) -> dict[str, Any]:
    """What a methods section says of a store."""
    stated = ("model", "model_revision", "adapter", "answers", *SAMPLING)
    states = [name for name in (*STATES, *store.targets) if name in store]
    return {
        "store": store.name,
        **{name: _unplaced(str(store.attrs[name])) for name in stated if name in store.attrs},
        "sizes": {name: store.sizes[dim] for dim, name in SIZES.items() if dim in store.sizes},
        "pooling": {name: store.pooling(name) for name in states},
    }


def _unplaced(name: str) -> str:
    """A local model by its folder's name: the path to it could name a paper's author."""
    is_path = PureWindowsPath(name).anchor  # which takes either kind of slash
    return PureWindowsPath(name).name if is_path else name


def penalties_of(result: xr.Dataset) -> list[float] | None:
    """The least and the greatest ridge penalty that a result holds, if it holds any."""
    values = result["penalty"].values if "penalty" in result else np.empty(0)
    values = values[np.isfinite(values)]
    return [float(values.min()), float(values.max())] if values.size else None


def corpus_macros(name: str, corpus: Mapping[str, Any]) -> dict[str, str]:
    r"""\epsMapsCorpusRows, \epsMapsCorpusModel and the like."""
    sizes = {size: number(count) for size, count in corpus["sizes"].items()}
    named = {key: corpus[key] for key in ("model", "model_revision") if key in corpus}
    return {macro_name(name, "corpus", key): escaped(text) for key, text in (sizes | named).items()}


def methods_files(sidecars: Iterable[Sidecar]) -> dict[str, str]:
    sidecars = list(sidecars)
    results = [
        one for said in sidecars for one in (said, *said["compared_with"], *said["also_from"])
    ]
    uses = [use for said in sidecars for use in _uses(said)]
    reads = {one["read"] for one in results}
    paragraphs = {
        "Activations": [_corpus(corpus, uses) for corpus, _ in uses],
        "Maps": [_RIDGE, *_penalties(results)],
        "Evaluation": _evaluation(results),
        "Uncertainty": _uncertainty(results),
        "Further methods": _further(reads),
        "Cautions": [
            escaped((f"{name_of(gate['arm'])}: " if gate["arm"] else "") + gate["sentence"])
            for one in results
            for gate in one["gates"]
            if gate.get("store_wide") and gate["status"] != "pass"
        ],
    }
    text = "\n\n".join(
        "\n".join([rf"\paragraph{{{title}.}}", *dict.fromkeys(sentences)])
        for title, sentences in paragraphs.items()
        if sentences
    )
    cited = [one.entry for one in references() if rf"\cite{{{one.key}}}" in text]
    return {METHODS: text + "\n", REFERENCES: "\n\n".join(cited) + "\n"}


def _uses(said: Sidecar) -> list[tuple[Mapping[str, Any], dict[str, Any]]]:
    """Each corpus of a figure, with the settings under which it was read."""
    corpora, sides = said.get("corpora", []), [said, *said["compared_with"]]
    each = max(1, len(corpora) // len(sides))  # a transfer has several, each at its own layer
    uses = []
    for at, corpus in enumerate(corpora):
        settings = sides[at // each]["settings"]
        layers = settings.get("layers") or [settings["layer"]] * each
        own = layers if each == 1 else [layers[at % each]]  # a grid reads all of its layers
        uses += [(corpus, settings | {"layer": layer}) for layer in own]
        further = (one for one in said["also_from"] if one["store"] == corpus["store"])
        uses += [(corpus, one["settings"]) for one in further]
    return uses


def _corpus(corpus: Mapping[str, Any], uses: list[tuple[Mapping[str, Any], dict[str, Any]]]) -> str:
    own, sizes = [settings for one, settings in uses if one == corpus], corpus["sizes"]
    layers = sorted({settings["layer"] for settings in own})
    model = corpus.get("model", "a model that it does not name")
    model += f" (revision {corpus['model_revision']})" if "model_revision" in corpus else ""
    model += f" with the adapter {corpus['adapter']}" if "adapter" in corpus else ""
    tables = [f"{number(sizes[name])} {name}" for name in ("prefixes", "queries") if name in sizes]
    targets = {settings["target"] for settings in own}
    pooled = [
        f"{STATES.get(name, 'the answer state')}, {how}"
        for name, how in corpus["pooling"].items()
        if name in STATES or name in targets
    ]
    said = [
        f"The corpus “{corpus['store']}” holds activations of {model}.",
        f"It has {counted(sizes['rows'], 'row')} of width {number(sizes['width'])}"
        + (f", from {listed(tables)}." if tables else "."),
        f"We read block{'s' * (len(layers) > 1)} {listed(layers, len(layers))}, counted from 0.",
        f"Pooling is as follows: {'; '.join(pooled)}.",
    ]
    sampling = [f"{word} {corpus[name]}" for name, word in SAMPLING.items() if name in corpus]
    if corpus.get("answers") == "sampled" and sampling:
        said.append(f"Answers were sampled with {listed(sampling)}.")
    elif corpus.get("answers") == "given":
        said.append("The model read given answers, and wrote none.")
    return escaped(" ".join(said))


_RIDGE = (
    r"Linear maps are ridge regressions \cite{hoerl1970ridge} with an intercept, on inputs that "
    "are z-scored on the training rows."
)


def _penalties(results: list[Sidecar]) -> list[str]:
    given = {one["settings"]["penalty"] for one in results}
    said = [f"A penalty of {number(value)} was set." for value in sorted(given - {"chosen"})]
    if "chosen" in given:
        chosen = [one for one in results if one["settings"]["penalty"] == "chosen"]
        ends = [end for one in chosen for end in one.get("penalties") or []]
        said.append(
            "Each input and fold has its own penalty, chosen on the training rows alone by "
            "leaving out one group at a time"
            + (f"; those chosen lie from {span([min(ends), max(ends)])}." if ends else ".")
        )
    return [escaped(sentence) for sentence in said]


def _evaluation(results: list[Sidecar]) -> list[str]:
    protocols: dict[str, set[str]] = {}
    for one in results:
        settings = one["settings"]
        parts = [
            folds_phrase(settings, one["read"]),
            filter_phrase(settings),
            f"seed {settings['seed']}",
        ]
        parts.append(map_phrase(settings))
        if settings["basis"] != "ambient":
            parts.append(f"the top {settings['basis']} answer components only")
        parts.append(GROUPINGS.get(settings["group_by"], ""))
        protocols.setdefault("; ".join(filter(None, parts)), set()).add(one["read"])
    said = [
        "R² is 1 − SSE/SST over all dimensions of the pooled held-out predictions.",
        "Unless grouped by id, prefixes or queries with equal content are held out together.",
        "Scores on unseen inputs hold out every prefix or query that the input rests on, and are "
        "of rows with no near-duplicate in training.",
        *(
            f"The {'analyses' if len(reads) > 1 else 'analysis'} "
            f"{listed((f'“{read}”' for read in sorted(reads)), len(reads))} "
            f"use{'s' * (len(reads) == 1)} {protocol}."
            for protocol, reads in protocols.items()
        ),
    ]
    return [escaped(sentence) for sentence in said]


def _uncertainty(results: list[Sidecar]) -> list[str]:
    draws = sorted({one["settings"]["draws"] for one in results if "draws" in one["settings"]})
    if not draws:
        return []
    resamples = " or ".join(number(RESAMPLES_PER_DRAW * (count + 1)) for count in draws)
    said = [rf"Intervals are 95\% intervals, from up to {resamples} resamples of whole groups."]
    if any(one["settings"]["folds"] == "both" or one["read"] == "maps" for one in results):
        said.append(
            "Where prefixes and queries are both held out, they are resampled independently "
            r"\cite{owen2007pigeonhole}."
        )
    said.append(
        f"Permutation nulls shuffle whole groups, in up to {' or '.join(map(number, draws))} "
        r"draws, and $p = (1 + \mathrm{hits})/(1 + \mathrm{draws})$ \cite{phipson2010permutation}."
    )
    return said


def _further(reads: set[str]) -> list[str]:
    used = [
        rf"{escaped(one.method)} \cite{{{one.key}}}" for one in references() if one.reads & reads
    ]
    return [f"We use {listed(used, len(used))}."] if used else []
