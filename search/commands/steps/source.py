"""From what the user named, a study file or a file of pairs, to a study."""

from operator import attrgetter
from pathlib import Path

from nlichain.search.config.draft import PairsOptions, draft_study, is_unedited
from nlichain.search.config.kinds import is_study, mistaken
from nlichain.search.config.loader import StudyFile, parse_study, read_study
from nlichain.search.config.schema import Study
from nlichain.search.data.grouping import grouped_by
from nlichain.search.data.splits import read_target
from nlichain.search.storage.directory import STUDY_FILE, Location
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.reader import read_header


def study_from(
    source: Location,
    out: Location | None,
    address: str | None,
    options: PairsOptions,
    time_limit: float | None,
    progress: Progress,
) -> StudyFile:
    """Nothing is written: a study that is made from pairs comes with its text."""
    path = Path(source).absolute()
    try:
        file = read_study(source, time_limit) if is_study(path) else None
        if file is None:
            read_header(path, options.layout)
    except InputError as error:
        raise mistaken(path) or error from None
    if file is not None:
        for flag, key in options.given.items():
            raise InputError(
                f"{flag} goes with a file of pairs, and {path} is a study file. Set `{key}` in it instead."
            )
        return file
    file = _from_pairs(path, None if out is None else Store(out), address, options, time_limit, progress)
    _describe_split(file.study, progress)
    return file


def _from_pairs(
    pairs: Path,
    out: Store | None,
    address: str | None,
    options: PairsOptions,
    time_limit: float | None,
    progress: Progress,
) -> StudyFile:
    """A study file that nobody has edited is made anew from the flags. An edited one wins over them."""
    location = f"{out.url if out else 'DIR'}/{STUDY_FILE}"
    path = Path(location) if out and out.local else Path(STUDY_FILE).absolute()

    def drafted(preset: str) -> StudyFile:
        text = draft_study(pairs, options, preset, time_limit, out.url if out else "DIR")
        return StudyFile(path, parse_study(text, path), location, text)

    if out is None or (out.local and not path.is_file()) or (stored := out.read(STUDY_FILE)) is None:
        if options.preset is None:
            read_target(drafted("fast").study)  # a fault in the data is told before torch loads, to look for a GPU
        return drafted(options.preset or _default_preset(address))
    text = stored.decode(errors="replace")
    if is_unedited(text):
        return drafted(options.preset or parse_study(text, path).preset or "fast")
    study = (edited := read_study(location, time_limit)).study
    if study.target.train.resolve() != pairs.resolve():
        raise InputError(
            f"{location}: is yours or has your edits, and trains on {study.target.train}, not on {pairs}. "
            "Run that study file, or choose another --out."
        )
    progress.say(f"Using {location}, with your edits")
    asked = drafted(options.preset or "fast").study
    for flag, key in options.given.items():
        if attrgetter(key)(asked) != attrgetter(key)(study):
            progress.warn(f"{flag} is ignored, since `{key}` in that file says otherwise")
    return edited


def _default_preset(address: str | None) -> str:
    from nlichain.search.execution import cluster

    with cluster.joined(address) as on_cluster:
        machines = cluster.cluster_machines() if on_cluster else cluster.this_machine()
    return "balanced" if any(kind.gpus and kind.count for kind in machines) else "fast"


def _describe_split(study: Study, progress: Progress) -> None:
    target = study.target
    if parts := [
        f"{share:.0%} for {name}" for name in ("dev", "test") if isinstance(share := getattr(target, name), float)
    ]:
        group, by_label = grouped_by(target), ", stratified by label" * target.stratify
        progress.say(f"{target.train.name}: {' and '.join(parts)}, grouped by {group}{by_label}")
