"""Downloads a study's remote data files.

Without a network, it lists every missing file and model in one error, with the `nlichain fetch` command that gets them.
"""

import shlex
from collections.abc import Iterable, Sequence

from nlichain.search.config.loader import StudyFile
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import corpus_for
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.common.network import Unreachable, hub_outage
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import DataSource
from nlichain.trainables.models.hub import is_hub_name, is_model_downloaded


def download_and_read_corpus(
    file: StudyFile,
    directory: StudyDirectory | None,
    progress: Progress,
    keep: tuple[str, ...] = (),
    trains: bool = True,
    prompts: bool = False,
) -> Corpus:
    """Download and read a study's pairs, and check that its models are either on this machine or downloadable.

    The models themselves are downloaded later, when they are loaded.

    Args:
        file: The study.
        directory: The study folder, if there is one. Encoders that are stored in it need no download.
        progress: The receiver of progress messages.
        keep: The names of further columns of the target data to read.
        trains: Whether the command needs the study's encoders.
        prompts: Whether the command needs the study's local language models.

    Raises:
        InputError: The data is invalid, or a file or model is missing and cannot be downloaded.
    """
    study = file.study
    intermediates = [path for source in study.used_intermediates.values() for path in source.train_paths]
    models = _missing_encoders(file, directory) if trains else []
    if prompts and study.prompting:
        models += [name for name in study.prompting.local_models if _needs_download(file, name)]
    download([*study.target.paths, *intermediates], file.downloads, file.to_fetch, progress, models)
    corpus = corpus_for(study, directory, keep)
    if models and file.downloads.fetched:
        raise _offline_error(None, [], models, file.downloads, file.to_fetch)
    if models and (hub_error := hub_outage(models[0], None)):
        cause = "HF_HUB_OFFLINE is set" if "HF_HUB_OFFLINE" in str(hub_error) else first_line(hub_error)
        raise _offline_error(f"The hub cannot be reached ({cause})", [], models, file.downloads, file.to_fetch)
    return corpus


def download(
    datasets: Iterable[DataSource],
    downloads: Downloads,
    fetch_arguments: Sequence[str],
    progress: Progress,
    missing_models: Sequence[str] = (),
) -> None:
    """Download each remote dataset that is not on this machine yet.

    Args:
        datasets: The study's datasets. Local and in-memory ones are ignored.
        downloads: The folder of downloads. If `nlichain fetch` filled it, no host is contacted.
        fetch_arguments: The arguments of the `nlichain fetch` command that the error message suggests.
        progress: The receiver of progress messages.
        missing_models: The models that the error message should also list as missing.

    Raises:
        InputError: A dataset is missing and cannot be downloaded.
    """
    files = [
        dataset for dataset in dict.fromkeys(datasets) if isinstance(dataset, Remote) and not dataset.cached_files()
    ]
    if files and downloads.fetched:
        raise _offline_error(None, files, missing_models, downloads, fetch_arguments)
    for index, file in enumerate(files):
        progress.say(f"Downloading {file}")
        try:
            file.files()
        except Unreachable as error:
            first_sentence = str(error).split(". ")[0]
            raise _offline_error(first_sentence, files[index:], missing_models, downloads, fetch_arguments) from None


def _needs_download(file: StudyFile, model: str) -> bool:
    return is_hub_name(file.locate(model)) and not is_model_downloaded(model, file.downloads)


def _missing_encoders(file: StudyFile, directory: StudyDirectory | None) -> list[str]:
    """Return the names of the encoders that must be downloaded before the study can run.

    An encoder that is stored in the study folder is not missing. Optional encoders count only if every encoder is
    missing.
    """
    manifest = directory.manifest_if_intact() if directory else None
    stored = manifest.encoders if manifest else {}
    encoders = file.study.encoders
    missing = [encoder for encoder in encoders if encoder.name not in stored and _needs_download(file, encoder.name)]
    return [encoder.name for encoder in missing if not encoder.optional or len(missing) == len(encoders)]


def _offline_error(
    network_failure: str | None,
    files: Sequence[Remote],
    models: Sequence[str],
    downloads: Downloads,
    fetch_arguments: Sequence[str],
) -> InputError:
    """Build the error that lists the missing files and models, and the `nlichain fetch` command that downloads them.

    `network_failure` is None if no download was tried, because the cache was filled by `nlichain fetch`.
    """
    cache = str(downloads.folder.parent) if downloads.fetched else "cache"
    reason = f"The cache {cache} was filled by `nlichain fetch`, so nothing is downloaded"
    if network_failure is not None:
        reason = f"{network_failure}, and no --cache from `nlichain fetch` was given"
    lines = [
        f"{reason}. These are missing on this machine:",
        *(f"  {file}" for file in files),
        *(f"  the model {name} (no local folder has that name either)" for name in dict.fromkeys(models)),
        "Check the names. Then run this command on a machine with a network. It does not need your local data files.",
        f"  {shlex.join(['nlichain', 'fetch', *fetch_arguments, '--cache', cache])}",
        f"Copy that folder to this machine, and add --cache {shlex.quote(cache)} to your command.",
    ]
    return InputError("\n".join(lines))
