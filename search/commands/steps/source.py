"""From what the user named, a study file or a file of pairs, to a study."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from operator import attrgetter
from pathlib import Path

from nlichain.search.commands.steps.downloads import download
from nlichain.search.config.draft import PairsOptions, draft_study, is_unedited
from nlichain.search.config.kinds import is_study, mistaken
from nlichain.search.config.loader import Given, StudyFile, StudySource, parse_study, read_study
from nlichain.search.config.schema import Study
from nlichain.search.execution.resources import Machines
from nlichain.search.study.caches import defaults_for
from nlichain.search.study.data.corpus import read_target
from nlichain.search.study.data.grouping import grouped_by
from nlichain.search.study.directory import STUDY_FILE, Location, StudyDirectory
from nlichain.search.tuning.default_folds import FOLDS, suits_folds
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.paths import path_from
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.formats.locations import Frame
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import DataSource, as_part, described
from nlichain.trainables.data.reading.reader import read_header

CORES_A_GPU = 20  # a guess, on the low side


def study_from(
    source: StudySource | DataSource,
    out: Location | None,
    address: str | None,
    options: PairsOptions,
    given: Given,
    progress: Progress,
) -> StudyFile:
    """Nothing is written: a study that is made from pairs comes with its text."""
    given = replace(given, defaults=defaults_for(out))
    if isinstance(source, Mapping):
        return read_study(source, given)
    if isinstance(source, str | os.PathLike) and is_study(path := Path(path_from(source, "study")).absolute()):
        with _or_mistaken(path):
            file = read_study(source, given)
        options.refuse_beside(path)
        return file
    pairs = source if isinstance(source, Frame | Remote) else as_part(source, "pairs", given.downloads)
    pairs = pairs.absolute() if isinstance(pairs, Path) else pairs
    parts = [pairs, *filter(None, [options.test]), *options.intermediates]
    preset = ("--preset", options.preset) if options.preset else ()
    download(parts, given.downloads, (*_addresses(pairs, options), *preset), progress)
    with _or_mistaken(pairs):
        read_header(pairs, options.layout)
    given = replace(given, frames={part.name: part for part in parts if isinstance(part, Frame)})
    file = _from_pairs(pairs, None if out is None else Store(out), address, options, given, progress)
    _describe_split(file.study, progress)
    return file


@contextmanager
def _or_mistaken(named: DataSource) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise (isinstance(named, Path) and mistaken(named)) or error from None


def _addresses(pairs: DataSource, options: PairsOptions) -> list[str]:
    """As `nlichain fetch` takes them."""
    named = [((), pairs), (("--test",), options.test), *((("--intermediate",), each) for each in options.intermediates)]
    return [word for flag, part in named if isinstance(part, Remote) for word in (*flag, part.to_type)]


def _from_pairs(
    pairs: DataSource, out: Store | None, address: str | None, options: PairsOptions, given: Given, progress: Progress
) -> StudyFile:
    """A study file that nobody has edited is made anew from the flags. An edited one wins over them."""
    location = f"{out.url if out else 'DIR'}/{STUDY_FILE}"
    path = Path(location) if out and out.local else Path(STUDY_FILE).absolute()

    def drafted(preset: str, folds: int | None) -> StudyFile:
        chosen = options if options.folds is not None else replace(options, folds=folds)
        text = draft_study(pairs, chosen, preset, given, out.url if out else "DIR")
        flags = (*_addresses(pairs, options), "--preset", preset)
        return StudyFile(path, parse_study(text, path, given), location, text, given.downloads, flags)

    if out is None or (out.local and not path.is_file()) or (stored := out.read(STUDY_FILE)) is None:
        read_target(drafted("fast", None).study)  # a fault in the data is told before torch loads, to look for a GPU
        machines = cache(lambda: _machines(address))
        preset = options.preset or ("balanced" if any(kind.gpus for kind in machines()) else "fast")
        if out is not None and (directory := StudyDirectory(out.url)).is_study:  # whose plan was deleted
            with suppress(InputError):
                return drafted(preset, directory.manifest().folds)
        folded = drafted(preset, FOLDS)
        return folded if suits_folds(folded.study, lambda: _workers(machines())) else drafted(preset, None)
    text = stored.decode(errors="replace")
    if is_unedited(text):  # another time limit must go on with the same study
        before = parse_study(text, path, Given(defaults=given.defaults))
        return drafted(options.preset or before.preset or "fast", before.target.folds)
    study = (edited := read_study(location, given)).study
    if list(map(_resolved, study.target.train_paths)) != [_resolved(pairs)]:
        raise InputError(
            f"{location}: is yours or has your edits, and trains on {described(study.target.train_paths)}, not on "
            f"{pairs}. Run that study file, or choose another --out."
        )
    progress.say(f"Using {location}, with your edits")
    asked = drafted(options.preset or "fast", None).study
    for flag, key in options.given.items():
        if attrgetter(key)(asked) != attrgetter(key)(study):
            progress.warn(f"{flag} is ignored, since `{key}` in that file says otherwise")
    return edited


def _resolved(part: DataSource) -> Path | str:
    return part.resolve() if isinstance(part, Path) else part.address


def _machines(address: str | None) -> list[Machines]:
    from nlichain.search.execution.ray import cluster

    with cluster.joined(address) as on_cluster:
        return [kind for kind in (cluster.cluster_machines() if on_cluster else cluster.this_machine()) if kind.count]


def _workers(machines: list[Machines]) -> tuple[int, float]:
    gpus, cores = (int(sum(kind.count * getattr(kind, unit) for kind in machines)) for unit in ("gpus", "cpus"))
    return (gpus, CORES_A_GPU) if gpus else (max(1, cores), 1)


def _describe_split(study: Study, progress: Progress) -> None:
    target = study.target
    parts = [f"{share:.0%} for {name}" for name, share in reversed(target.fractions.items())]
    if parts := [f"{target.folds} folds"] * bool(target.folds) + parts:
        group, by_label = grouped_by(target), ", stratified by label" * target.stratify
        progress.say(f"{target.train_paths[0].name}: {' and '.join(parts)}, grouped by {group}{by_label}")
