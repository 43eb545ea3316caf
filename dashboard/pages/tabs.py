"""The class of each tab. One that is not listed is a question's."""

from dashboard.pages.jobs import JobsTab
from dashboard.pages.overview import OverviewTab
from dashboard.pages.tab import Tab

PAGES: dict[str, type[Tab]] = {
    "overview": OverviewTab,
    "jobs": JobsTab,
}
