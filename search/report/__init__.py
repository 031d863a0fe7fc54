"""One self-contained page, and its tables as CSV and LaTeX."""

from nlichain.search.report.findings import Extras, Findings, findings_of
from nlichain.search.report.page import render

__all__ = ["Extras", "Findings", "findings_of", "render"]
