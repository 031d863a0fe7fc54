"""One self-contained page, and its tables as CSV and LaTeX."""

from nlichain.search.report.findings import Findings, ReportOptions, findings_of
from nlichain.search.report.page import render

__all__ = ["Findings", "ReportOptions", "findings_of", "render"]
