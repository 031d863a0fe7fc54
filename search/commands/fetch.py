"""Implements `nlichain fetch`, which downloads a study's models and data for a machine without a network.

It never reads the user's local data files.
"""

from dataclasses import replace
from pathlib import Path

from nlichain.search.config.files import paths_of, where_of
from nlichain.search.config.loader import Given, StudyFile, is_study_file, read_study
from nlichain.search.config.options import PairsOptions
from nlichain.search.config.presets import encoders_of_plans, preset
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.downloads import FOLDER, Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import DataSource, as_data_source, is_table, keep_downloads
from nlichain.trainables.data.formats.tables import SUFFIXES
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.reader import read_label_file, read_pairs
from nlichain.trainables.models.hub import fetch_model, is_hub_name

# Each dataset with its layout if that is known, and each model's name with whether it is optional.
_Needs = tuple[dict[DataSource, Layout | None], dict[str, bool]]


def downloads_in(cache: str) -> Downloads:
    """Return the downloads folder inside `cache`. Raise InputError unless `cache` is a writable local folder."""
    store = Store(cache)
    if not store.local:
        raise InputError(f"--cache {cache}: `fetch` can only write to a local folder. Give a folder's path.")
    store.require_writable("--cache")
    return Downloads(Path(store.root, FOLDER), fetched=True)


def fetch(source: str | None, options: PairsOptions, downloads: Downloads, progress: Progress) -> int:
    """Download every hub model and remote data file that a study needs, and return their total size in bytes.

    Args:
        source: A study file, a file of pairs, or None to fetch only a preset's encoders. A local file of pairs does
            not have to exist on this machine.
        options: The test file, intermediate files and preset that go with a file of pairs.
        downloads: The folder to download into.
        progress: The receiver of progress messages and warnings.

    Raises:
        InputError: A data file or a required model cannot be downloaded, or none of the optional models can.
    """
    label_file = None
    if source and is_study_file(Path(source)):
        options.require_none(source)
        file = read_study(source, Given(downloads=downloads))
        label_file = file.study.target.test_labels
        datasets, models = _needs_of_study(file, progress)
    else:
        datasets, models = _needs_of_pairs(source, options, downloads)
    n_bytes = 0
    for dataset, layout in datasets.items():
        if isinstance(dataset, Remote):
            progress.say(f"Fetching {dataset}")
            n_bytes += sum(path.stat().st_size for path in dataset.files())
            if layout and dataset == label_file:
                read_label_file(dataset, layout)
                keep_downloads(dataset)
            else:
                _read_and_keep(dataset, layout, progress)
    n_failed = 0
    for name, optional in models.items():
        progress.say(f"Fetching {name}")
        try:
            n_bytes += fetch_model(name, downloads)
        except InputError as error:
            n_failed += 1
            if not optional or n_failed == len(models):
                raise
            progress.warn(f"The optional encoder {name} was skipped, because it could not be downloaded: {error}")
    downloads.mark_fetched()
    return n_bytes


def _read_and_keep(dataset: Remote, layout: Layout | None, progress: Progress) -> None:
    """Keep a download if it holds pairs, or raise `InputError`.

    A table without recognisable pairs is kept until the next `fetch` in two cases. Without `layout`, its columns are
    not known. With a row filter, the matching rows may all be in the set's other files.
    """
    try:
        read_pairs(dataset, layout and replace(layout, optional=tuple(layout.columns)))
    except InputError as error:
        if (layout and not layout.where) or not all(map(is_table, dataset.files())):
            raise
        dataset.downloads.keep(dataset.cache_key)
        dataset.downloads.doubt(dataset.cache_key)
        progress.warn(f"{dataset} is kept, but it cannot be read as pairs without further options: {error}")


def _needs_of_study(file: StudyFile, progress: Progress) -> _Needs:
    """Return the datasets and hub models that a study file names. Local model folders are reported and left out."""
    study = file.study
    target = study.target
    datasets: dict[DataSource, Layout | None] = dict.fromkeys(target.paths, target.layout)
    for split in (target.dev, target.test):
        datasets |= dict.fromkeys(paths_of(split), replace(target.layout, where=where_of(split)))
    datasets |= {path: source.layout for source in study.intermediates.values() for path in source.train_paths}
    models = dict.fromkeys(study.prompting.local_models if study.prompting else (), False)
    encoders = {encoder.name: encoder.optional for encoder in study.encoders}
    if study.preset and encoders == {encoder["name"]: True for encoder in preset(study.preset)["encoders"]}:
        encoders = _encoders_of_presets()
    models |= encoders
    for name in list(models):
        if not is_hub_name(file.locate(name)):
            progress.say(f"The model {name} is a local folder, so it is not fetched. Copy it to the other machine.")
            del models[name]
    return datasets, models


def _needs_of_pairs(source: str | None, options: PairsOptions, downloads: Downloads) -> _Needs:
    """Return the datasets that the command line names, and the encoders of the preset."""
    pairs = as_data_source(source, "STUDY", downloads) if source else None
    if isinstance(pairs, Path):
        if pairs.is_dir() and StudyDirectory(pairs).is_study:
            raise InputError(f"{pairs}: this is a study folder, but `fetch` needs a study file. Give the YAML file.")
        if not pairs.exists() and pairs.suffix.lower() not in SUFFIXES:
            raise InputError(
                f"{pairs}: there is no such study file. Check the path, or omit it to fetch only a preset's encoders."
            )
    datasets = dict.fromkeys(dataset for dataset in (pairs, options.test, *options.intermediates) if dataset)
    if options.encoders:
        return datasets, dict.fromkeys(filter(is_hub_name, options.located_encoders), False)
    return datasets, _encoders_of_presets()


def _encoders_of_presets() -> dict[str, bool]:
    """Return every encoder that a preset may plan with, as optional. The choice depends on the other machine."""
    return dict.fromkeys(encoders_of_plans(), True)
