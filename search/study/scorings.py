"""Which selections a study has scored on its test split. Each further look makes the last figure less of a surprise."""

from typing import Any

from nlichain.ensembling.selection.selector import Selection
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.outputs import stored_summary
from nlichain.search.study.records import Manifest, Scoring
from nlichain.trainables.common.hashing import digest

MOST_LISTED = 5


def _scoring(ensemble: dict[str, Any]) -> Scoring:
    return Scoring(key=digest([ensemble["operator"], ensemble["members"]]), accuracy=ensemble["test_accuracy"])


def with_scoring(
    directory: StudyDirectory, manifest: Manifest, selection: Selection | None
) -> tuple[Manifest, list[str]]:
    """The manifest with this selection on record, and a warning if others came before it."""
    known = manifest.test_scorings
    if known is None:  # a folder from before this record has its last summary to go by
        last = (stored_summary(directory) or {}).get("ensemble") or {}
        known = () if last.get("test_accuracy") is None else (_scoring(last),)
    if selection is None or selection.test is None:
        return manifest.replace(test_scorings=known), []
    now = _scoring(selection.summary()["ensemble"])
    others = [each for each in known if each.key != now.key]
    listed = "…, " * (len(others) > MOST_LISTED) + ", ".join(f"{each.accuracy:.3f}" for each in others[-MOST_LISTED:])
    said = (
        f"test was scored before, in earlier runs, for {len(others)} other selection{'s' * (len(others) > 1)} "
        f"(accuracy {listed}). If that guided what was tried or chosen, the test figure runs high"
    )
    return manifest.replace(test_scorings=known if len(others) < len(known) else (*known, now)), [said] * bool(others)
