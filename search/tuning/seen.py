"""Warnings about sets that a checkpoint was already trained on."""

from collections.abc import Mapping, Sequence

from nlichain.search.config.schema import Study
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import DataSource
from nlichain.trainables.models.provenance import repeats

LOUD = "DO NOT REPORT THESE SCORES AS THEY ARE"


def seen_warnings(study: Study, trained_on: Mapping[str, Sequence[str]]) -> list[str]:
    """`trained_on` is by encoder. A set is recognised by its name and its file's, never by its pairs."""
    files = _names(study.target.paths)
    found = []
    for encoder, sets in trained_on.items():
        if seen := repeats(sets, *files):
            found.append(
                f"{LOUD}: {encoder} was trained on {seen}, and by its file's name the target is {seen} too. It may "
                "have seen the dev and test pairs with their labels. Use an encoder that has not, or other test pairs"
            )
        for name, source in study.used_intermediates.items():
            if seen := repeats(sets, name, *_names(source.train_paths)):
                found.append(
                    f"{encoder} was already trained on {seen}, so the intermediate set {name} repeats that, and is "
                    "unlikely to help it"
                )
    return found


def _names(parts: list[DataSource]) -> list[str]:
    return [*map(str, parts), *(part.repository or "" for part in parts if isinstance(part, Remote))]
