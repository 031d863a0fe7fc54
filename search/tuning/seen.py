"""Warns about data sets that an encoder was already trained on before the study."""

from collections.abc import Mapping, Sequence

from nlichain.search.config.schema import Study
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import DataSource
from nlichain.trainables.models.provenance import repeats

LOUD = "DO NOT REPORT THESE SCORES AS THEY ARE"  # the report shows a warning that starts with this above its title


def seen_warnings(study: Study, trained_on: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a warning for each target or intermediate set that an encoder was already trained on.

    `trained_on` gives the names of each encoder's known training sets. A set is recognised only by its name in the
    study and by its file names, never by its pairs.
    """
    target_names = _source_names(study.target.paths)
    warnings = []
    for encoder, training_sets in trained_on.items():
        if seen := repeats(training_sets, *target_names):
            warnings.append(
                f"{LOUD}: {encoder} was trained on {seen}, and the target's file name suggests that the target is "
                f"{seen} too. The encoder may have seen the dev and test pairs with their labels. Use another "
                "encoder, or other test pairs"
            )
        for name, source in study.used_intermediates.items():
            if seen := repeats(training_sets, name, *_source_names(source.train_paths)):
                warnings.append(
                    f"{encoder} was already trained on {seen}, so training it on the intermediate set {name} is "
                    "unlikely to help"
                )
    return warnings


def _source_names(sources: list[DataSource]) -> list[str]:
    repositories = [source.repository or "" for source in sources if isinstance(source, Remote)]
    return [*map(str, sources), *repositories]
