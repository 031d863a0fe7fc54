"""`clean`: free the space of weights that the selection does not use."""

from collections.abc import Callable

from nlichain.search.study.directory import SHARED_MARK, Location, StudyDirectory
from nlichain.search.study.lock import locked
from nlichain.search.study.selection import stored_selection
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.stage import encoder_entry, stage_entry


def clean(location: Location, dry_run: bool, say: Callable[[str], None]) -> None:
    """Results and predictions stay, and so does all that an unfinished study or another study's cache needs."""
    directory = StudyDirectory.existing(location)
    with locked(directory):
        store, choice = directory.store, stored_selection(directory)
        trials, curve = directory.trials(), directory.trials("curve")
        if choice is None and trials:
            raise InputError(
                f"{store.url}: has no selection yet, so no weights are known to be unused. Finish the run."
            )
        kept = {choice.single, *choice.ensemble.picks} if choice else set()
        # Open too: a trial that the next run tries again, and one that finished after the selection was made.
        unseen = [trial for trial in trials if trial.status == "finished" and choice and trial.id not in choice.pool]
        still_open = [trial for trial in (*trials, *curve) if trial.status == "running" or trial.retry] + unseen
        unused = [trial for trial in (*trials, *curve) if trial.id not in kept and trial not in still_open]
        kinds = {
            "trials": [
                stage_entry(key, part) for trial in unused for key in trial.keys for part in ("weights", "snapshots")
            ]
        }
        if store.read(SHARED_MARK) is not None:
            say("Other studies use this folder as their cache, so its intermediate stages stay.")
        elif still_open:
            say("The study is unfinished, so its intermediate stages stay.")
        else:
            kinds["intermediate stages"] = [stage_entry(prefix.key, "weights") for prefix in directory.prefixes()]
            kinds["encoders"] = [encoder_entry(each.key, "weights") for each in directory.manifest().encoders.values()]
        sizes = {entry: sum(store.sizes(entry).values()) for entries in kinds.values() for entry in entries}
        parts = [f"{sum(sizes[entry] for entry in entries) / 1e6:,.1f} MB of {kind}" for kind, entries in kinds.items()]
        say(f"This would free {sum(sizes.values()) / 1e6:,.1f} MB: {', '.join(parts)}.")
        say(f"It keeps the weights of {', '.join(sorted(kept)) or 'no trial'}, and all results and predictions.")
        if not dry_run:
            for entry in sizes:
                store.discard(entry)
            say("Done.")
