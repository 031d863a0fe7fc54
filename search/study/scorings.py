"""Records which selections were scored on the test split. Choosing among several biases the test score."""

from nlichain.ensembling.selection.selector import Selection
from nlichain.search.study.records import Manifest, Scoring
from nlichain.trainables.common.hashing import digest

MOST_LISTED = 5


def with_scoring(manifest: Manifest, selection: Selection | None) -> tuple[Manifest, list[str]]:
    """Return the manifest with this selection's test score recorded, and a warning if others were scored before."""
    if selection is None or selection.test is None:
        return manifest, []
    ensemble = selection.summary()["ensemble"]
    scoring = Scoring(key=digest([ensemble["operator"], ensemble["members"]]), accuracy=ensemble["test_accuracy"])
    others = [other for other in manifest.test_scorings if other.key != scoring.key]
    if len(others) == len(manifest.test_scorings):
        manifest = manifest.replace(test_scorings=(*others, scoring))
    if not others:
        return manifest, []
    accuracies = [f"{other.accuracy:.3f}" for other in others[-MOST_LISTED:]]
    if len(others) > MOST_LISTED:
        accuracies.insert(0, "…")
    selections = "1 other selection" if len(others) == 1 else f"{len(others)} other selections"
    warning = (
        f"test was scored before, in earlier runs, for {selections} (accuracy {', '.join(accuracies)}). If those "
        "scores guided what you tried or chose, the test score is optimistically biased"
    )
    return manifest, [warning]
