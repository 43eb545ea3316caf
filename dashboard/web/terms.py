"""Links from a card to the glossary."""

import re

from dashboard.glossary import TERMS
from dashboard.web.markup import Markup, joined, tag

# The overview explains these, and nearly every card has them.
EVERYDAY = ("prefix", "query", "row", "state", "map", "store", "read", "group", "bank")


def term_id(term: str) -> str:
    return "term-" + re.sub(r"[^a-z0-9]+", "-", term.lower().replace("²", "2")).strip("-")


def term_link(term: str) -> Markup:
    """Its definition shows on hover. The page's script opens the glossary at it on a click."""
    return tag("a.term", term, href=f"#{term_id(term)}", title=TERMS[term])


def terms_in(*texts: str | None) -> Markup | None:
    """A line of links to the terms that these texts use, in the order of their first use."""
    text = " ".join(filter(None, texts))
    found = {
        match.start(): term
        for term in TERMS
        if term not in EVERYDAY
        and (match := re.search(rf"(?<![\w-]){re.escape(term)}s?(?![\w-])", text, re.IGNORECASE))
    }
    links = [joined([" ", term_link(found[at])]) for at in sorted(found)]
    return tag("span.terms", "Terms:", *links) if links else None


def glossary() -> Markup:
    entries = (
        tag("div", tag("dt", term), tag("dd", TERMS[term].replace("`", "")), id=term_id(term))
        for term in sorted(TERMS, key=str.casefold)
    )
    return tag("dl.glossary", *entries)
