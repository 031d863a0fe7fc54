"""`nlichain report`: rebuild the summary, the report and the MLflow runs from a study's records."""

from typing import Any

from nlichain.search.commands.steps.conclusions import rebuild
from nlichain.search.report.options import ReportOptions
from nlichain.search.study.directory import Location, StudyDirectory
from nlichain.search.tuning.progress import Progress


def report(location: Location, report_options: ReportOptions, progress: Progress) -> dict[str, Any]:
    return rebuild(StudyDirectory.existing(location), None, report_options, progress)
