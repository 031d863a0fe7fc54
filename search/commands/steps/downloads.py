"""Downloads a study's data. Without a network, says all that is missing at once, and the command that gets it."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress

from nlichain.search.config.loader import StudyFile
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import corpus_for
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.common.network import Unreachable, ask_hub, is_outage
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import DataSource
from nlichain.trainables.models.hub import is_at_hand, is_hub_name


def gathered_corpus(
    file: StudyFile,
    directory: StudyDirectory | None,
    progress: Progress,
    keep: tuple[str, ...] = (),
    trains: bool = True,
    prompts: bool = False,
) -> Corpus:
    """The study's pairs, once all that it needs is here or can be had. Models are downloaded when they are loaded."""
    study = file.study
    parts = [*study.target.paths, *(part for each in study.used_intermediates.values() for part in each.train_paths)]
    models = _absent_encoders(file, directory) if trains else []
    if prompts and study.prompting:
        models += [name for name in study.prompting.local_models if _absent(file, name)]
    download(parts, file.downloads, file.to_fetch, progress, models)
    corpus = corpus_for(study, directory, keep)
    if models and file.downloads.fetched:
        raise _missing(None, [], models, file.downloads, file.to_fetch)
    if models and (refusal := ask_hub(models[0], None)) and is_outage(refusal):
        why = "HF_HUB_OFFLINE is set" if "HF_HUB_OFFLINE" in str(refusal) else first_line(refusal)
        raise _missing(f"The hub cannot be reached ({why})", [], models, file.downloads, file.to_fetch)
    return corpus


def download(
    parts: Iterable[DataSource],
    downloads: Downloads,
    to_fetch: Sequence[str],
    progress: Progress,
    models: Sequence[str] = (),
) -> None:
    """`to_fetch` are the arguments for `fetch`, and `models` what else is not here."""
    files = [part for part in dict.fromkeys(parts) if isinstance(part, Remote) and not part.at_hand()]
    if files and downloads.fetched:
        raise _missing(None, files, models, downloads, to_fetch)
    for at, file in enumerate(files):
        progress.say(f"Downloading {file}")
        try:
            file.files()
        except Unreachable as error:
            raise _missing(str(error).split(". ")[0], files[at:], models, downloads, to_fetch) from None


def _absent(file: StudyFile, model: str) -> bool:
    return is_hub_name(file.locate(model)) and not is_at_hand(model, file.downloads)


def _absent_encoders(file: StudyFile, directory: StudyDirectory | None) -> list[str]:
    """One that the folder knows is stored with it. Optional ones count only where none at all is here."""
    choices, known = file.study.encoders, set[str]()
    with suppress(InputError):  # whatever is wrong with the folder is said once it is opened
        known = set(directory.manifest().encoders) if directory is not None and directory.is_study else known
    absent = [each for each in choices if each.name not in known and _absent(file, each.name)]
    return [each.name for each in absent if not each.optional or len(absent) == len(choices)]


def _missing(
    why: str | None, files: Sequence[Remote], models: Sequence[str], downloads: Downloads, to_fetch: Sequence[str]
) -> InputError:
    """Without a reason, it is that the cache was fetched."""
    cache = str(downloads.folder.parent) if downloads.fetched else "cache"
    if why is None:
        why = f"{cache} was filled by `nlichain fetch`, so no host is asked"
    else:
        why += ", and there is no --cache that `nlichain fetch` has filled"
    lines = [
        f"{why}. Missing on this machine:",
        *(f"  {file}" for file in files),
        *(f"  the model {name}, which is no folder either" for name in dict.fromkeys(models)),
        "Check the names. Then, on a machine with a network, run",
        f"  {shlex.join(['nlichain', 'fetch', *to_fetch, '--cache', cache])}",
        f"and copy that folder here, to give it as --cache {shlex.quote(cache)}. Your own data need not go there.",
    ]
    return InputError("\n".join(lines))
