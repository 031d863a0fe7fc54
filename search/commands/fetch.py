"""`fetch`: gathers what a study would download, for a machine without a network. It reads none of the user's pairs."""

from pathlib import Path

from nlichain.search.config.draft import PairsOptions
from nlichain.search.config.kinds import is_study
from nlichain.search.config.loader import Given, read_study
from nlichain.search.config.presets import preset
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.downloads import FOLDER, Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import as_part
from nlichain.trainables.data.formats.tables import SUFFIXES
from nlichain.trainables.models.hub import fetch_model, is_hub_name

EITHER_DEFAULT = "balanced"  # it has the encoder of `fast` too, and the other machine's GPUs cannot be seen from here


def downloads_in(cache: str) -> Downloads:
    if not (store := Store(cache)).local:
        raise InputError(f"--cache {cache}: `fetch` fills a folder, to be copied. Give one.")
    store.require_writable("--cache")
    return Downloads(Path(store.root, FOLDER), fetched=True)


def fetch(source: str | None, options: PairsOptions, downloads: Downloads, progress: Progress) -> int:
    """`source` is a study file, or else pairs, which need not be here. Returns the bytes of all that it needs."""
    if source and is_study(Path(source)):
        options.refuse_beside(source)
        study = (file := read_study(source, Given(downloads=downloads))).study
        parts = [*study.target.paths, *(part for each in study.intermediates.values() for part in each.train_paths)]
        models = dict.fromkeys(study.prompting.local_models if study.prompting else (), False)
        models |= {each.name: each.optional for each in study.encoders}
        for name in [name for name in models if not is_hub_name(file.locate(name))]:
            progress.say(f"{name} is a folder, so it is not fetched. Copy it yourself")
            del models[name]
    else:
        pairs = as_part(source, "STUDY", downloads) if source else None
        if isinstance(pairs, Path) and pairs.is_dir() and StudyDirectory(pairs).is_study:
            raise InputError(f"{pairs}: is a study's folder. Name its study file.")
        if isinstance(pairs, Path) and not (pairs.exists() or pairs.suffix.lower() in SUFFIXES):
            raise InputError(f"{pairs}: no such study file. Check the path, or leave it out to fetch a --preset.")
        parts = [part for part in (pairs, options.test, *options.intermediates) if part]
        models = {each["name"]: each["optional"] for each in preset(options.preset or EITHER_DEFAULT)["encoders"]}
    files, failed = list[Path](), list[InputError]()
    for part in dict.fromkeys(parts):
        if isinstance(part, Remote):
            progress.say(f"Fetching {part}")
            files += part.files()
    for name, optional in models.items():
        progress.say(f"Fetching {name}")
        try:
            files += fetch_model(name, downloads)
        except InputError as error:
            failed.append(error)
            if not optional or len(failed) == len(models):
                raise
            progress.warn(f"{name} is left out: {error}")
    downloads.mark_fetched()
    return sum(path.stat().st_size for path in files)
