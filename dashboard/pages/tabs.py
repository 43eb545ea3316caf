"""The class of each tab. One that is not listed is a question's."""

from dashboard.pages.compare import CompareTab
from dashboard.pages.explore.directions import DirectionsTab, TraitsTab
from dashboard.pages.explore.prefixes import PrefixesTab
from dashboard.pages.jobs import JobsTab
from dashboard.pages.overview import OverviewTab
from dashboard.pages.tab import Tab

PAGES: dict[str, type[Tab]] = {
    "overview": OverviewTab,
    "prefixes": PrefixesTab,
    "traits": TraitsTab,
    "directions": DirectionsTab,
    "compare": CompareTab,
    "jobs": JobsTab,
}
