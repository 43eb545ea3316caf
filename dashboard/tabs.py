"""Every tab of the dashboard. To add one, write its class and give it a line in `TABS`."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from dashboard.figures import cards
from dashboard.questions import QUESTIONS, SIX

ASKING, EXPLORING, APPLYING, TOOLS = GROUPS = ("Questions", "Explore", "Apply", "Tools")
OF_CARDS = "question:QuestionTab"
TABLE = ("search", "sort", "group", "page", "only", "x", "y")


@dataclass(frozen=True)
class TabEntry:
    """`home` is its subclass of `pages.tab.Tab`, as "module:Class" within `dashboard.pages`. It is
    imported on the first visit. `focus` names the fields of the URL that hold the tab's own state.
    """

    label: str
    group: str
    home: str
    focus: tuple[str, ...] = ()
    of_a_store: bool = True  # false for a tab that is the same whichever store is chosen

    @property
    def tab_class(self) -> Any:
        return resolve_name(f"dashboard.pages.{self.home}")


# By their names in the URL, in the order of the menu.
TABS = {
    "overview": TabEntry("Overview", ASKING, "overview:OverviewTab"),
    **{name: TabEntry(QUESTIONS[name].label, ASKING, OF_CARDS) for name in (*SIX, "geometry")},
    "prefixes": TabEntry(
        "Prefixes", EXPLORING, "explore.prefixes:PrefixesTab", ("prefix", "row", "first", *TABLE)
    ),
    "traits": TabEntry("Traits", EXPLORING, "explore.directions:TraitsTab", ("trait", *TABLE)),
    "directions": TabEntry(
        "Directions",
        EXPLORING,
        "explore.directions:DirectionsTab",
        ("direction", "kind", "source", "first", "second", *TABLE),
    ),
    "features": TabEntry(
        "Features", EXPLORING, "explore.features:FeaturesTab", ("feature", *TABLE)
    ),
    "picture": TabEntry("Picture", EXPLORING, "explore.picture:PictureTab", ("colour", *TABLE)),
    "predict": TabEntry("Predict", APPLYING, "applying.predict:PredictTab", ("row",)),
    "curves": TabEntry(
        "Curves", APPLYING, "applying.with_pairs:CurvesTab", ("arm", "metric", "page")
    ),
    "transfer": TabEntry("Transfer", APPLYING, "applying.transfer:TransferTab", ("with", "cell")),
    "behaviour": TabEntry(
        "Behaviour", APPLYING, "applying.with_pairs:BehaviourTab", ("kind", "end", "page")
    ),
    "compare": TabEntry("Compare", TOOLS, "compare.tab:CompareTab", ("card",)),
    "jobs": TabEntry("Jobs", TOOLS, "jobs:JobsTab", of_a_store=False),
    "glossary": TabEntry("Glossary", TOOLS, "glossary:GlossaryTab", of_a_store=False),
}
HOME = next(iter(TABS))
FOCUS = frozenset(name for entry in TABS.values() for name in entry.focus)


def offered() -> dict[str, TabEntry]:
    """The tabs that have something to show: a question's is hidden while it has no card."""
    asked = {card.question for card in cards().values()}
    return {name: one for name, one in TABS.items() if name not in QUESTIONS or name in asked}


def tab_of(question: str) -> str:
    """The tab that shows a question's cards."""
    return question if question in TABS else HOME
