"""`check`: everything that can be known before training, and the size of the job."""

import shutil
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from nlichain.search.commands.prompt import describe_prompting
from nlichain.search.commands.steps.downloads import gathered_corpus
from nlichain.search.commands.steps.source import study_from
from nlichain.search.commands.steps.timing import remaining, timed_estimate
from nlichain.search.config.draft import PairsOptions
from nlichain.search.config.loader import Given, StudyFile
from nlichain.search.config.presets import preset
from nlichain.search.config.schema import Study, chain_name
from nlichain.search.config.space import SearchSpace
from nlichain.search.execution.ray import cluster
from nlichain.search.report.sections.data import data_tables
from nlichain.search.study.caches import cache_for
from nlichain.search.study.data.check import check_data
from nlichain.search.study.data.grouping import patient_warnings
from nlichain.search.study.directory import Location, StudyDirectory
from nlichain.search.study.identity import different_study, reconcile, require_free
from nlichain.search.tuning.artifacts import ArtifactCache, left_out_warnings, none_available
from nlichain.search.tuning.estimate import Estimate
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.progress import WARNING, Progress, duration
from nlichain.search.tuning.schedule import ResourceAllocation
from nlichain.search.tuning.seen import seen_warnings
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError, RunError, first_line
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.labels import CONTRADICTION, ENTAILMENT, NEUTRAL, match_head
from nlichain.trainables.models.hub import download_size
from nlichain.trainables.models.provenance import listed_sets

SNAPSHOT_COPIES = 8  # weights, best weights and two moments; twice while a snapshot replaces the last


class Checked(NamedTuple):
    name: str
    lines: list[str]
    estimate: Estimate | None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "warnings": [line.removeprefix(WARNING) for line in self.lines if line.startswith(WARNING)],
            "estimated_seconds": self.estimate and round(self.estimate.seconds, 1),
            "estimated_seconds_interval": self.estimate and [round(each, 1) for each in self.estimate.interval],
        }


class _Lines(Progress):
    def __init__(self) -> None:
        self.lines: list[str] = []

    def say(self, text: str) -> None:
        self.lines.append(text)


def check(
    location: Location,
    out: Location | None,
    cache: Location | None,
    address: str | None,
    options: PairsOptions | None = None,
    time_limit: float | None = None,
) -> Checked:
    said, began = _Lines(), time.process_time()  # not the clock: a run will not wait for the downloads again
    cache = cache_for(out, cache)
    given, directory = Given(time_limit, Downloads.of(cache or out)), None if out is None else StudyDirectory(out)
    file = study_from(location, out, address, options or PairsOptions(), given, said)
    resumes = directory is not None and directory.is_study  # and `run` does that without the prompted models
    corpus = gathered_corpus(file, directory, said, prompts=not resumes)
    stores = {flag: Store(place) for flag, place in (("--out", out), ("--cache", cache)) if place is not None}
    for flag, store in stores.items():
        store.require_writable(flag)
    held = None
    if directory:
        require_free(directory)
        held = reconcile(directory, file, corpus)
    with cluster.allocated(file.study, address, list(stores.values()), said.say) as allocation:
        pass
    known = held.manifest.encoders if held else {}
    downloads, left_out = _downloads(file, known)
    study = file.study.without(left_out)
    # A preset's encoders are only named. Any other is downloaded and loaded, which proves it.
    later = [each.name for each in study.encoders if each.optional and each.name in downloads]
    artifacts = ArtifactCache(replace(file, study=study.without(later)))
    encoders = artifacts.encoders(known)
    study, left_out = study.without(artifacts.left_out), left_out | artifacts.left_out
    if not study.encoders:
        raise none_available(left_out)
    plan = Plan(study.without(later), corpus, encoders)
    if directory and held and (changes := plan.changes_under(held.trials)):
        raise different_study(directory, ", ".join(changes))
    data = artifacts.with_cuts(check_data(corpus), plan, directory)
    seen = {name: each.trained_on for name, each in encoders.items()} | {name: listed_sets(name) for name in later}
    warnings = [
        *patient_warnings(study.target),
        *corpus.warnings,
        *data.warnings(),
        *left_out_warnings(left_out),
        *seen_warnings(study, seen),
    ]
    described = [
        *_describe_encoders(plan, downloads, later, allocation.gpus > 0),
        *_describe_search(study, plan, allocation),
    ]
    described += [] if later else _describe_size(plan, allocation, stores.get("--out"))
    described += describe_prompting(file, corpus) if study.prompting else []
    shared = stores.get("--cache") or stores.get("--out")
    found, timing = None, "No estimate of the time: "
    if address is not None:
        timing += "the workers' device is on the cluster"
    elif later:
        timing += "an encoder is timed only once it is downloaded"
    else:
        left = remaining(plan, directory, held, shared)
        try:
            if directory and (left.open or left.unasked):
                artifacts.load_vocabularies(encoders.values(), directory)
            found = timed_estimate(plan, allocation, artifacts, left, shared, time.process_time() - began)
            timing = _describe_time(found, bool(held and held.trials))
        except (InputError, RunError, RuntimeError, MemoryError, OSError) as error:
            timing += first_line(error)  # `run` may do without what a timing needs
    lines = [
        *(f"Study {study.name}: ready to run", *said.lines, ""),
        *(table.text() for table in data_tables(data)),
        *(f"Warning: {warning}" for warning in warnings),
        *described,
        timing,
    ]
    if not study.preset and (missing := list(_missing(plan))):
        lines += [
            "\nWhat `preset: fast` would add (each of these needs a new --out)",
            *(f"  {line}" for line in missing),
        ]
    return Checked(study.name, lines, found)


def _describe_time(found: Estimate, begun: bool) -> str:
    (low, high), what = map(duration, found.interval), "for what is left" if begun else "on this machine"
    return f"About {duration(found.seconds)} {what} ({low} to {high}), start-up included"


def _downloads(file: StudyFile, known: Collection[str]) -> tuple[dict[str, int | None], dict[str, str]]:
    """The bytes of each encoder that is not here yet, and why any optional one cannot be had."""
    sizes, left_out = {}, {}
    for choice in file.study.encoders:
        try:
            if choice.name not in known and (size := download_size(file.locate(choice.name), file.downloads)) != 0:
                sizes[choice.name] = size
        except InputError as error:
            if not choice.optional:
                raise
            left_out[choice.name] = str(error)
    return sizes, left_out


def disk_bytes(plan: Plan, allocation: ResourceAllocation) -> int:
    """At most: every trial finishes, on the largest encoder."""
    size = {name: 4 * encoder.parameters for name, encoder in plan.encoders.items()}
    trials, largest = plan.study.search.trials * (plan.study.target.folds or 1), max(size.values())
    weights = sum(size.values()) + sum(size[node.config.encoder] for node in plan.all_prefixes().values())
    scored = sum(len(pairs) for pairs in plan.corpus.scored.values()) * (20 + 16 * len(plan.corpus.labels))
    return (
        weights
        + (trials + len(plan.zero_shot_encoders)) * (largest + scored)
        + min(allocation.slots, trials) * SNAPSHOT_COPIES * largest
    )


def _describe_encoders(
    plan: Plan, downloads: Mapping[str, int | None], later: Collection[str], on_gpu: bool
) -> Iterator[str]:
    yield "\nEncoders" + (f", for the preset {plan.study.preset}" if plan.study.preset else "")
    yield from (f"  {line}" for line in plan.describe_encoders(on_gpu))
    for name, size in downloads.items():
        amount = "size unknown" if size is None else f"{size / 1e6:,.0f} MB"
        yield f"  {name}: {'will be downloaded' if name in later else 'was downloaded'}, {amount}"
    if not downloads:
        yield "  Nothing is left to download"
    if plan.zero_shot_encoders:
        yield f"  Also scored untouched: {', '.join(plan.zero_shot_encoders)}"


def _describe_search(study: Study, plan: Plan, allocation: ResourceAllocation) -> Iterator[str]:
    """`plan` lacks those of the study's encoders that are not downloaded yet."""
    space = SearchSpace.of(study)
    prefixes = plan.all_prefixes()
    yield f"\nChains: {', '.join(map(chain_name, study.all_chains))}"
    if plan.encoders:
        yield f"{len(prefixes)} intermediate stages, each trained once"
    for node in prefixes.values():
        stops = "target dev" if plan.stops_on_target(node.config.chain[-1]) else "a part of its own set"
        epochs = node.stage.settings.max_epochs
        yield f"  {node.config}: {len(node.train):,} pairs, up to {epochs} epochs, stops on {stops}"
    each = f", in {study.target.folds} folds each" * bool(study.target.folds)
    yield f"{study.search.trials} trials of up to {space.most_epochs} epochs{each}, {allocation.describe()}"
    yield f"  {space.describe()}"
    if study.time_limit:
        yield f"  as many of them as fit in {study.time_limit / 60:.3g} minutes, scoring included"
    if study.search.trials < len(space.configs):
        yield f"Warning: {len(space.configs)} combinations of encoder and chain need a trial each; raise search.trials"


def _describe_size(plan: Plan, allocation: ResourceAllocation, store: Store | None) -> Iterator[str]:
    pairs = sum(len(node.train) * node.stage.settings.max_epochs for node in plan.all_prefixes().values())
    pairs += plan.study.search.trials * plan.pairs_an_epoch * plan.space.most_epochs
    needed = disk_bytes(plan, allocation)
    yield f"At most {pairs:,} training pairs, and {needed / 1e9:.2f} GB of disk space"
    if store is not None and store.local and (free := shutil.disk_usage(store.nearest_folder).free) < needed:
        yield f"Warning: only {free / 1e9:.2f} GB are free at {store.url}"


def _missing(plan: Plan) -> Iterator[str]:
    study, target = plan.study, plan.study.target
    knowing = [name for name in plan.encoders if plan.head_fits(name)]
    recorded = all(encoder.head is not None for encoder in plan.encoders.values())
    if recorded and not knowing and match_head((ENTAILMENT, NEUTRAL, CONTRADICTION), plan.corpus.labels):
        suggested = preset("fast")["encoders"][0]["name"]
        yield f"An encoder that already knows NLI, which no search makes up for: add {suggested} to `encoders`"
    for name in knowing:
        if not study.keep_heads[name]:
            yield f"{name} has a head for these labels: `keep_head: true` starts from it, and scores it untouched"
    if study.training.recipe == "classic":
        yield "A short schedule that anneals, in place of one that is cut off early: `training.recipe: anneal`"
    if not target.stratify and target.fractions:
        yield "Splits that keep each label's share: `target.stratify: true`"
