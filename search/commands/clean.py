"""`nlichain clean`: delete the weights that neither the selected ensemble nor the best single model uses."""

from collections.abc import Callable

from nlichain.search.study.directory import SHARED_MARK, Location, StudyDirectory
from nlichain.search.study.lock import locked
from nlichain.search.study.revisions import earlier_revisions, next_revision, require_not_moved
from nlichain.search.study.selection import for_single_export, stored_selection
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.stage import encoder_entry, stage_entry


def clean(location: Location, dry_run: bool, say: Callable[[str], None]) -> None:
    """Delete unused weights in a study and in its earlier revisions, or with `dry_run` only report their size.

    Results and predictions are kept, as are the weights that an unfinished study needs or that other studies share.
    """
    directory = StudyDirectory.existing(location)
    _clean_revision(directory, dry_run, say)
    for earlier in earlier_revisions(directory, next_revision(directory)):
        if stored_selection(earlier):
            say(f"In {earlier.store.url}:")
            _clean_revision(earlier, dry_run, say)


def _clean_revision(directory: StudyDirectory, dry_run: bool, say: Callable[[str], None]) -> None:
    with locked(directory):
        require_not_moved(directory)
        store = directory.store
        selection = stored_selection(directory)
        searched = directory.trials()
        if selection is None and searched:
            raise InputError(
                f"{store.url} has no selected ensemble yet, so any weights may be needed. Finish the run first."
            )
        trials = [*searched, *directory.trials("curve")]
        selected: set[str] = set()
        pending = {trial.id for trial in trials if trial.status == "running" or trial.retry}
        if selection:
            ensemble = selection.ensemble
            selected = {selection.single, *ensemble.picks, for_single_export(ensemble, selection.single, searched)}
            # A trial that finished after the selection was made may join the next one.
            pending |= {trial.id for trial in searched if trial.status == "finished"} - set(selection.pool)
        unused_keys = [key for trial in trials if trial.id not in selected | pending for key in trial.keys]
        entries = {"trials": [stage_entry(key, part) for key in unused_keys for part in ("weights", "snapshots")]}
        if store.read(SHARED_MARK) is not None:
            say("Other studies use this folder as their cache, so its intermediate stages are kept.")
        elif pending:
            say("The study is unfinished, so its intermediate stages are kept.")
        else:
            encoders = directory.manifest().encoders.values()
            entries["intermediate stages"] = [stage_entry(prefix.key, "weights") for prefix in directory.prefixes()]
            entries["encoders"] = [encoder_entry(encoder.key, "weights") for encoder in encoders]
        megabytes = {
            category: sum(size for entry in set(names) for size in store.sizes(entry).values()) / 1e6
            for category, names in entries.items()
        }
        by_category = ", ".join(f"{size:,.1f} MB of {category}" for category, size in megabytes.items())
        say(f"This would free {sum(megabytes.values()):,.1f} MB: {by_category}.")
        kept = ", ".join(sorted(selected)) or "no trial"
        say(f"Cleaning keeps the weights of {kept}, and all results and predictions.")
        if not dry_run:
            for entry in (entry for names in entries.values() for entry in names):
                store.discard(entry)
            say("Done.")
