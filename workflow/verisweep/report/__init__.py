"""One offline page that shows what a study found, from its results.h5 alone."""

from verisweep.report.page import write_report

__all__ = ["write_report"]
