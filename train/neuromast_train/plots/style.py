"""What the figures share: a journal's sizes, and ticks in plain numbers."""

from typing import Any

from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

COLUMN, PAGE = 3.5, 7.1
"""A journal's widths, in inches."""
LEAST_ERROR = 1e-3
"""In mm. A logarithmic axis stops here."""
PAPER_STYLE: Any = {"pdf.fonttype": 42, "font.size": 8, "axes.titlesize": 9, "legend.fontsize": 7}
"""Journals want embedded TrueType fonts, and lettering of about 8 points at the printed size."""


def plain_ticks(axis: Any) -> None:
    low, high = axis.get_view_interval()
    steps = (1, 2, 3, 4, 6) if high < 10 * low else (1, 2, 5) if high < 300 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
