"""The form of further settings, made from the declarations of the reads on show."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

import core
from core.protocol import arms
from core.protocol.settings import ARMS
from dashboard.choices import SHARED, settable, spelt
from dashboard.figures import cards, name_of
from dashboard.pages.controls import TITLES, select
from dashboard.pages.markup import Markup, fold, tag
from dashboard.view import View

ELSEWHERE = (*TITLES, "filter")
LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def settings_form(view: View, reads: Sequence[str]) -> Markup:
    groups: dict[str, dict[str, Markup]] = {"Every read": {}}
    with_cards = {card.read for card in cards().values()}
    for read in reads:
        for own, field in core.catalog()[read].settings.model_fields.items():
            name = own if own in SHARED else f"{read}.{own}"
            if (
                name in settable()
                and name not in ELSEWHERE
                and (own in SHARED or read in with_cards)
            ):
                fields = groups.setdefault("Every read" if own in SHARED else read, {})
                fields[name] = fields.get(name) or _field(name, field, view)
    if not groups["Every read"]:
        return Markup()
    further = [name for name in view.changed if name not in ELSEWHERE]
    reset = view.having(**dict.fromkeys(further)).search
    form = tag(
        "form.popover",
        *(tag("fieldset", tag("legend", title), *one.values()) for title, one in groups.items()),
        tag(
            "div.buttons",
            tag("button", "Apply"),
            tag("a", "Back to the defaults", href=reset) if further else None,
            tag("span.note", "Nothing starts yet: each card first says what it would cost."),
        ),
        data_view=view.search,
    )
    return fold(
        "more", f"More settings ({len(further)} changed)" if further else "More settings", form
    )


def _field(name: str, field: FieldInfo, view: View) -> Markup:
    """A field that is left empty is at its default."""
    title, value = field.title or name, view.changed.get(name, "")
    limits = dict(_limits(field.annotation, field.metadata))
    stated = ", ".join(f"{LIMITS[kind]} {limit:,}" for kind, limit in limits.items())
    hint = tag("small", field.description, f" {stated.capitalize()}." if stated else None)
    if name == "arms":
        return tag("div.field", tag("span", title), *_arm_boxes(view), hint)
    if field.annotation is bool or get_origin(field.annotation) is Literal:
        words = [
            word for word in get_args(field.annotation) or (False, True) if word != field.default
        ]
        options = {"": spelt(field.default)} | {word: spelt(word) for word in words}
        return tag("div.field", select(name, title, options, value), hint)
    numeric = {}
    if field.annotation in (int, float):
        numeric = {"type": "number", "min": limits.get("ge"), "max": limits.get("le")}
        numeric["step"] = "any" if field.annotation is float else None
    entry = tag("input", name=name, value=spelt(value), placeholder=spelt(field.default), **numeric)
    return tag("div.field", tag("label", tag("span", title), entry), hint)


def _arm_boxes(view: View) -> Iterator[Markup]:
    """With none ticked, all are computed."""
    for arm in arms.available(view.store, ARMS):
        ticked = "" if arm in view.settings.get("arms", ()) else None
        box = tag("input", type="checkbox", name="arms", value=arm, checked=ticked)
        yield tag("label.tick", box, name_of(arm))


def _limits(annotation: Any, metadata: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """A field's bounds, also those of a number that is one of its alternatives."""
    for rule in metadata:
        yield from ((kind, getattr(rule, kind)) for kind in LIMITS if hasattr(rule, kind))
    for part in get_args(annotation):
        yield from _limits(part, getattr(part, "metadata", ()))
