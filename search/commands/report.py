"""`report`: the summary, the report and MLflow, made again from the record."""

from typing import Any

from nlichain.search.commands.steps.conclusions import rebuild
from nlichain.search.report.options import ReportOptions
from nlichain.search.study.directory import Location, StudyDirectory
from nlichain.search.tuning.progress import Progress


def report(location: Location, shown: ReportOptions, progress: Progress) -> dict[str, Any]:
    return rebuild(StudyDirectory.existing(location), None, shown, progress)
