"""Did transfer help? Each chain against direct training, on trials with the same settings."""

from dataclasses import dataclass, replace
from typing import Any

from nlichain.ensembling.evaluation.seeds import ONE_SEED, MatchedRuns, mean_gain
from nlichain.ensembling.evaluation.significance import Difference, Finding, Scored, finding_of, format_p, holm, points
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.sections.advice import Advice, run_command
from nlichain.search.report.sections.results import best_of, grouped
from nlichain.search.report.table import Cell, Number, Ranged, Table, Worded, best, down
from nlichain.search.study.records import Trial

SEEDS_ADVISED = 3
_ANSWERS: dict[Finding, str] = {"gain": "yes", "loss": "it hurt", "none": "no evidence", "unknown": "cannot tell"}


@dataclass(frozen=True)
class Transfer:
    encoder: str
    chain: tuple[str, ...]
    split: str
    trials: list[Trial]  # of the chain, with settings that a direct trial has too
    direct: list[Trial]
    gain: Difference | None  # None where there are no such trials
    holm_p: float | None = None

    @property
    def finding(self) -> Finding:
        return finding_of(self.gain.value, self.holm_p) if self.gain else "unknown"

    @property
    def prefixes(self) -> int:
        return len({trial.prefix_seed for trial in self.trials})

    def sentence(self, findings: Findings) -> str:
        several = len({trial.encoder for trial in findings.finished}) > 1
        name, gain = (
            chain_name(self.chain) + f" (from {findings.encoder_name(self.encoder).wording})" * several,
            self.gain,
        )
        if gain is None:
            return f"Cannot tell for {name}: no finished trial of it has the settings of a direct one."
        size = f"{points(gain.value, findings.metric, '+.1f')} against direct training"
        if self.holm_p is None:
            return f"Cannot tell for {name}: {size}, but {gain.withheld}."
        opening = {"gain": f"Yes, {name} helped", "loss": f"No, {name} hurt"}
        said = opening.get(self.finding, f"There is no evidence that {name} helped")
        said += f": {size} ({format_p(self.holm_p)})."
        if self.finding == "none" and gain.detectable:
            size = f"below about {points(gain.detectable, findings.metric)}" if gain.detectable < 1 else "of any size"
            said += f" A gain {size} could have been missed."
        if self.prefixes == 1:
            said += f" Its {len(self.trials)} trials share one prefix seed." * (len(self.trials) > 1)
        return said


def _settings(trial: Trial) -> tuple[object, ...]:
    return trial.strip_deid, trial.cut_to, *sorted(trial.params.items())


def transfers(findings: Findings) -> list[Transfer]:
    """On test where that is labelled. Empty unless some encoder has finished both direct training and a chain."""
    if (selection := findings.selection) is None:
        return []
    split, pool = ("test", selection.test) if selection.test else ("dev", selection.dev)
    runs = {
        t.id: Scored(pool, pool.probabilities[t.id].argmax(1)) for t in findings.finished if t.id in pool.probabilities
    }
    cells = grouped((t for t in findings.finished if t.id in runs), lambda trial: (trial.encoder, trial.chain))
    found = []
    for encoder, chain in sorted(cells, key=lambda cell: (cell[0], len(cell[1]), cell[1])):
        if not chain or (encoder, ()) not in cells:
            continue
        direct, own = grouped(cells[encoder, ()], _settings), grouped(cells[encoder, chain], _settings)
        shared = [setting for setting in own if setting in direct]
        matched = [
            MatchedRuns([runs[t.id] for t in direct[s]], [runs[t.id] for t in own[s]], [t.prefix_seed for t in own[s]])
            for s in shared
        ]
        trials, rivals = ([trial for setting in shared for trial in side[setting]] for side in (own, direct))
        found.append(
            Transfer(encoder, chain, split, trials, rivals, mean_gain(matched, findings.metric) if matched else None)
        )
    tested = {at: each.gain.p for at, each in enumerate(found) if each.gain and each.gain.p is not None}
    adjusted = dict(zip(tested, holm(list(tested.values())), strict=True))
    return [replace(each, holm_p=adjusted.get(at)) for at, each in enumerate(found)]


def transfer_rows(findings: Findings) -> list[dict[str, Any]]:
    """For summary.json."""
    return [
        {
            "encoder": each.encoder,
            "chain": list(each.chain),
            "basis": each.split,
            "trials": [trial.id for trial in each.trials],
            "direct_trials": [trial.id for trial in each.direct],
            "prefix_seeds": each.prefixes,
            "difference": each.gain and each.gain.value,
            "interval": each.gain and each.gain.interval and list(each.gain.interval),
            "p": each.gain and each.gain.p,
            "holm_p": each.holm_p,
            "finding": each.finding,
            "sentence": each.sentence(findings),
        }
        for each in transfers(findings)
    ]


def transfer_parts(findings: Findings) -> list[Table | Advice | str]:
    if not (found := transfers(findings)):
        return []
    rows: list[list[Cell]] = [
        [
            *(findings.encoder_name(each.encoder), chain_name(each.chain), len(each.trials), len(each.direct)),
            *(each.prefixes, Ranged.of(each.gain, "+.3f") if each.gain else None),
            *(None if each.holm_p is None else Number(each.holm_p, ".3f"), _ANSWERS[each.finding]),
        ]
        for each in found
    ]
    header = ["encoder", "chain", "trials", "direct trials", "prefix seeds", Worded("gain", "Gain (95% interval)")]
    header += [Worded("holm p", "Holm's p"), Worded("helped", "Helped?")]
    figure = f"Test {findings.metric_name}" if found[0].split == "test" else findings.dev_figure
    note = (
        f"{figure}, less that of direct trials with the same settings. The interval and p count the spread over groups "
        "of pairs and over seeds; p is corrected for the number of chains by Holm's method, and the interval is not."
    )
    if any(each.prefixes == 1 for each in found):
        note += (
            " Where trials share one prefix seed, the answer holds for that one run of the intermediate stages: "
            "training.intermediate.seeds repeats them."
        )
    if found[0].split == "dev" and not findings.folds:
        note += " Dev also chose each trial's epoch, and may have stopped the chain's stages, which favours the chain."
    table = Table("transfer", "Each chain against direct training", header, rows, note, best(rows, down(rows, 5)))
    unsettled = any(each.gain is None or each.gain.withheld == ONE_SEED for each in found)
    return [*(each.sentence(findings) for each in found), table, *[_more_seeds(findings)] * unsettled]


def _more_seeds(findings: Findings) -> Advice:
    """A grid of one setting repeats it with other seeds."""
    changes: dict[str, object] = {
        f"search.{name}": f"[{float(f'{value:.2g}') if isinstance(value, float) else value}]"
        for name, value in best_of(findings.finished).params.items()
    }
    changes |= {
        "search.trials": SEEDS_ADVISED * len({trial.config for trial in findings.trials}),
        "search.prune": "false",
    }
    saw = f"For an answer, give every chain {SEEDS_ADVISED} seeds with the same settings."
    return Advice(saw, changes, run_command(findings, another=True))
