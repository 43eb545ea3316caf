"""`panel serve dashboard` runs this file once for each visitor."""

import panel as pn

from dashboard.app import open_page

open_page(pn.state.curdoc)
