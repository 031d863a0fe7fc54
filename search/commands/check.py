"""`check`: everything that can be known before training, and the size of the job."""

import shutil
from collections.abc import Iterator

from nlichain.search.commands.prompt import describe_prompting
from nlichain.search.config.loader import read_study
from nlichain.search.config.schema import chain_name
from nlichain.search.data.check import check_data
from nlichain.search.data.splits import read_corpus
from nlichain.search.execution import cluster
from nlichain.search.report.data import data_tables
from nlichain.search.storage.directory import Location, StudyDirectory
from nlichain.search.storage.identity import different_study, reconcile, require_free
from nlichain.search.tuning.artifacts import ArtifactCache
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.schedule import ResourceAllocation
from nlichain.trainables.common.store import Store

SNAPSHOT_COPIES = 8  # weights, best weights and two moments; twice while a snapshot replaces the last


def check(location: Location, out: Location | None, cache: Location | None, address: str | None) -> Iterator[str]:
    """The lines to print. Nothing is yielded before everything has passed."""
    file = read_study(location)
    study, corpus = file.study, read_corpus(file.study)
    stores = {flag: Store(place) for flag, place in (("--out", out), ("--cache", cache)) if place is not None}
    for flag, store in stores.items():
        store.require_writable(flag)
    directory, held = None if out is None else StudyDirectory(out), None
    if directory:
        require_free(directory)
        held = reconcile(directory, file, corpus)
    with cluster.allocated(study, address, list(stores.values()), lambda _: None) as allocation:
        pass
    artifacts = ArtifactCache(file)
    plan = Plan(study, corpus, artifacts.encoders(held.manifest.encoders if held else {}))
    if directory and held and (changes := plan.changes_under(held.trials)):
        raise different_study(directory, ", ".join(changes))
    data = artifacts.with_cuts(check_data(corpus), plan, directory)
    described = list(_describe(plan, allocation, stores.get("--out")))
    described += describe_prompting(file, corpus) if study.prompting else []
    yield f"Study {study.name}: ready to run\n"
    for table in data_tables(data):
        yield table.text()
    yield from (f"Warning: {warning}" for warning in data.warnings())
    yield from described


def disk_bytes(plan: Plan, allocation: ResourceAllocation) -> int:
    """At most: every trial finishes, on the largest encoder."""
    size = {name: 4 * encoder.parameters for name, encoder in plan.encoders.items()}
    trials, largest = plan.study.search.trials, max(size.values())
    weights = sum(size.values()) + sum(size[node.config.encoder] for node in plan.all_prefixes().values())
    scored = sum(len(pairs) for pairs in plan.corpus.scored.values()) * (20 + 16 * len(plan.corpus.labels))
    return weights + trials * (largest + scored) + min(allocation.slots, trials) * SNAPSHOT_COPIES * largest


def _describe(plan: Plan, allocation: ResourceAllocation, store: Store | None) -> Iterator[str]:
    study, prefixes = plan.study, plan.all_prefixes()
    yield "\nEncoders"
    yield from (f"  {line}" for line in plan.describe_encoders())
    yield f"\nChains: {', '.join(map(chain_name, study.all_chains))}"
    yield f"{len(prefixes)} intermediate stages, each trained once"
    for node in prefixes.values():
        stops = "target dev" if plan.stops_on_target(node.config.chain[-1]) else "a part of its own set"
        epochs = node.stage.settings.max_epochs
        yield f"  {node.config}: {len(node.train):,} pairs, up to {epochs} epochs, stops on {stops}"
    yield f"{study.search.trials} trials of up to {study.training.max_epochs} epochs, {allocation.describe()}"
    yield f"  {plan.space.describe()}"
    if study.search.trials < len(plan.configs):
        yield f"Warning: {len(plan.configs)} combinations of encoder and chain need a trial each; raise search.trials"
    pairs = sum(len(node.train) * node.stage.settings.max_epochs for node in prefixes.values())
    pairs += study.search.trials * len(plan.corpus.train) * study.training.max_epochs
    needed = disk_bytes(plan, allocation)
    yield f"At most {pairs:,} training pairs, and {needed / 1e9:.2f} GB of disk space"
    if store is not None and store.local and (free := shutil.disk_usage(store.nearest_folder).free) < needed:
        yield f"Warning: only {free / 1e9:.2f} GB are free at {store.url}"
