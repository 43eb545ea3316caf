"""What is said beside a printed figure: its caption, and what is withheld from it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

import core
from core.study.folds import HELD_OUT, PLURAL
from core.study.gate import Gate
from core.study.settings import FITTED
from dashboard.figures import arm_phrase, listed
from dashboard.figures.kit.card import LAYERS, Content
from dashboard.figures.kit.words import pooling_note

# This flatters no score, so the methods section says it once.
UNSCORED = "Some rows are never scored"


def note_without(note: str, gestures: str) -> str:
    """A card's note, less the sentences about what its reader cannot do."""
    sentences = re.split(r"(?<=\.) (?=[A-Z])", note)
    return " ".join(one for one in sentences if not re.search(rf"(?i)\b({gestures})", one))


def footnote_of(contents: list[Content]) -> str:
    """Printed on the figure itself, so that no copy of it travels without."""
    said = [_withheld(content) for content in contents]
    if any(content.whole.attrs["out_of_date"] for content in contents):
        said.append("Made by an older version of its read.")
    return " ".join(dict.fromkeys(filter(None, said)))


def _withheld(content: Content) -> str:
    said = []
    for name, gates in _by_name(content.withheld_by).items():
        arms = [arm_phrase(gate.arm) for gate in gates if gate.arm]
        whose = f" for {listed(arms, 5)}" if arms and content.result is not None else ""
        said.append(f"Withheld{whose}: the gate “{name}” failed.")
    return " ".join(said)


def _by_name(gates: list[Gate]) -> dict[str, list[Gate]]:
    return {one.name: [gate for gate in gates if gate.name == one.name] for one in gates}


def caption_of(contents: list[Content]) -> str:
    """The question, the card's answer, how to read the figure, and what qualifies it."""
    main = contents[0]
    gates = [gate for content in contents for gate in core.gates_of(content.whole)]
    binding = [gate for content in contents for gate in content.withheld_by]
    troubled = {
        "Cautions": [gate for gate in gates if gate.status == "caution" and gate.title != UNSCORED],
        "Failed gates": [gate for gate in gates if gate.status == "fail" and gate not in binding],
    }
    parts = [
        _subject(main),
        main.card.asks,
        main.words(),
        None
        if main.result is None
        else note_without(main.card.note, "hover|click|drag|overview|the table"),
        f"From {'; and from '.join(dict.fromkeys(map(_source, contents)))}.",
        pooling_note(main.whole.attrs["pooling"]),
        footnote_of(contents),
        *(f"{kind}: {_titles(some)}." for kind, some in troubled.items() if some),
    ]
    return " ".join(filter(None, parts))


def _titles(gates: list[Gate]) -> str:
    return "; ".join(dict.fromkeys(gate.title.rstrip(".") for gate in gates))


def _subject(content: Content) -> str | None:
    subject = content.whole.attrs.get("subject")
    return subject and f"{str(content.card.about).capitalize()} “{subject}”."


def _source(content: Content) -> str:
    """The store, and each setting that the numbers depend on."""
    made, settings = content.whole.attrs, content.whole.attrs["settings"]
    layer = "" if LAYERS in content.card.uses else f", layer {settings['layer']}"
    if apart := settings.get("layers"):  # of a grid, or one for each store of a transfer
        order = ", in the order of the stores" * ("fitted_on" in content.whole.coords)
        layer = f", layers {listed(apart, 8)}{order}"
    ends = [content.whole.coords.get(end, []) for end in ("fitted_on", "scored_on")]
    stores = [] if settings.get("by") else list(dict.fromkeys(np.hstack(ends)))
    parts = [
        f"{listed(stores, 8) if stores else made['store']}{layer}",
        folds_phrase(settings, made["read"]),
        filter_phrase(settings),
        map_phrase(settings),
        None if settings["target"] == "answer" else f"target {settings['target']}",
        None if settings["basis"] == "ambient" else f"the top {settings['basis']} components",
    ]
    return ", ".join(filter(None, parts))


def folds_phrase(settings: Mapping[str, Any], read: str) -> str:
    """As in: 6 folds that hold out prefixes."""
    if settings["folds"] not in HELD_OUT:
        return f"the folds given by {settings['folds']}"
    held = listed(PLURAL[unit] for unit in HELD_OUT[settings["folds"]])
    if read == "shifts" and settings["folds"] != "both":
        held = "whatever a pair swaps"
    return f"{settings['n_folds']} folds that hold out {held}"


def map_phrase(settings: Mapping[str, Any]) -> str | None:
    """As in: the mlp map."""
    chosen = settings.get("map") or settings.get("operator", FITTED)
    return None if chosen in (FITTED, "ridge") else f"the {chosen} map"


def filter_phrase(settings: Mapping[str, Any]) -> str | None:
    """As in: only rows where topic in code, maths."""
    conditions = [
        f"{variable} {operator} {listed(values, 6)}"
        for variable, operator, values in settings["filter"]
    ]
    return f"only rows where {' and '.join(conditions)}" if conditions else None
