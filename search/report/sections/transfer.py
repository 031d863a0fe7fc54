"""Tests whether training on a chain of intermediate sets beat direct training, on trials with the same settings."""

from dataclasses import dataclass, replace
from typing import Any

from nlichain.ensembling.candidates.candidate import Candidate
from nlichain.ensembling.evaluation.seeds import ONE_SEED, MatchedRuns, mean_gain
from nlichain.ensembling.evaluation.significance import Difference, Finding, finding_of, format_p, holm, points
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.models import Chain, by_encoder_and_chain, fine_tuning_of, grouped, params_of, strips_marks
from nlichain.search.report.sections.advice import Advice, run_command
from nlichain.search.report.table import DisplayName, Row, Table, WithInterval
from nlichain.trainables.common.split_names import DEV, TEST

SEEDS_ADVISED = 3
_ANSWERS: dict[Finding, str] = {"gain": "yes", "loss": "it hurt", "none": "no evidence", "unknown": "cannot tell"}


@dataclass(frozen=True)
class Transfer:
    """The comparison of one chain of intermediate sets with direct training of the same encoder on the target.

    Attributes:
        encoder: The encoder's name.
        chain: The intermediate sets.
        split: The split on which the models are scored.
        chained: The chain's models whose settings a directly trained model also has.
        direct: The directly trained models with those settings.
        gain: The chain's score minus that of direct training, or None if no settings match.
        holm_p: The gain's p-value, adjusted for the number of chains. It is None if no test is possible.
    """

    encoder: str
    chain: Chain
    split: str
    chained: list[Candidate]
    direct: list[Candidate]
    gain: Difference | None
    holm_p: float | None = None

    @property
    def finding(self) -> Finding:
        """Whether the adjusted p-value shows a gain, a loss or neither. It is `unknown` if no test is possible."""
        return finding_of(self.gain.value, self.holm_p) if self.gain else "unknown"

    @property
    def n_prefix_seeds(self) -> int:
        """The number of separate runs of the intermediate stages from which the chain's models started."""
        return len({fine_tuning_of(model).prefix_seed for model in self.chained})

    def describe(self, findings: Findings) -> str:
        """Return a few sentences that say whether this chain beat direct training, by how much, and with what p-value.

        `findings` holds the study's results, from which the metric and the encoder's display name are taken.
        """
        name = chain_name(self.chain)
        if len({model.source for model in findings.fine_tuned}) > 1:
            name += f" (with {findings.encoder_name(self.encoder).display})"
        unknown = f"It is unknown whether {name} helped"
        gain = self.gain
        if gain is None:
            return f"{unknown}, because none of its finished trials has the same settings as a direct trial."
        difference = f"it differs from direct training by {points(gain.value, findings.metric, '+.1f')}"
        if self.holm_p is None:
            return f"{unknown}: {difference}, but {gain.withheld}."
        answers = {"gain": f"Yes, {name} helped", "loss": f"No, {name} hurt"}
        answer = answers.get(self.finding, f"There is no evidence that {name} helped")
        text = f"{answer}: {difference} ({format_p(self.holm_p)})."
        if self.finding == "none" and gain.detectable:
            size = f"below about {points(gain.detectable, findings.metric)}" if gain.detectable < 1 else "of any size"
            text += f" The test could have missed a gain {size}."
        if self.n_prefix_seeds == 1 and len(self.chained) > 1:
            text += f" Its {len(self.chained)} trials all started from one run of the intermediate stages."
        return text


def transfers(findings: Findings) -> list[Transfer]:
    """Compare each chain with direct training of the same encoder, on test if it is scored and otherwise on dev.

    The list is empty unless some encoder has finished trials of both direct training and a chain.
    """
    if findings.selection is None:
        return []
    split = TEST if findings.selection.test else DEV
    groups = by_encoder_and_chain(model for model in findings.fine_tuned if split in model.predictions)
    results = []
    for encoder, chain in sorted(groups, key=lambda key: (key[0], len(key[1]), key[1])):
        if not chain or (encoder, ()) not in groups:
            continue
        direct_by_settings = grouped(groups[encoder, ()], _settings)
        chained_by_settings = grouped(groups[encoder, chain], _settings)
        shared = [settings for settings in chained_by_settings if settings in direct_by_settings]
        matched = [
            MatchedRuns(
                first=[findings.scored(model, split) for model in direct_by_settings[settings]],
                second=[findings.scored(model, split) for model in chained_by_settings[settings]],
                checkpoints=[fine_tuning_of(model).prefix_seed for model in chained_by_settings[settings]],
            )
            for settings in shared
        ]
        chained = [model for settings in shared for model in chained_by_settings[settings]]
        direct = [model for settings in shared for model in direct_by_settings[settings]]
        gain = mean_gain(matched, findings.metric) if matched else None
        results.append(Transfer(encoder, chain, split, chained, direct, gain))
    p_values = {row: result.gain.p for row, result in enumerate(results) if result.gain and result.gain.p is not None}
    adjusted = dict(zip(p_values, holm(list(p_values.values())), strict=True))
    return [replace(result, holm_p=adjusted.get(row)) for row, result in enumerate(results)]


def _settings(model: Candidate) -> tuple[object, ...]:
    return strips_marks(model), fine_tuning_of(model).cut_to, *sorted(params_of(model).items())


def transfer_rows(findings: Findings) -> list[dict[str, Any]]:
    """Return the `transfer` list of summary.json, which says whether each chain beat direct training.

    It has one dict for each encoder and chain of intermediate sets, with the compared trials, the difference in score,
    its interval and p-value, and a sentence that states the conclusion.
    """
    return [
        {
            "encoder": result.encoder,
            "chain": list(result.chain),
            "basis": result.split,
            "trials": [model.id for model in result.chained],
            "direct_trials": [model.id for model in result.direct],
            "prefix_seeds": result.n_prefix_seeds,
            "difference": result.gain.value if result.gain else None,
            "interval": result.gain.listed_interval if result.gain else None,
            "p": result.gain.p if result.gain else None,
            "holm_p": result.holm_p,
            "finding": result.finding,
            "sentence": result.describe(findings),
        }
        for result in transfers(findings)
    ]


def transfer_parts(findings: Findings) -> list[Table | Advice | str]:
    """Return the page's section on whether each chain beat direct training: answers, a table, and advice on seeds."""
    results = transfers(findings)
    if not results:
        return []
    parts: list[Table | Advice | str] = [*(result.describe(findings) for result in results), _table(findings, results)]
    if any(result.gain is None or result.gain.withheld == ONE_SEED for result in results):
        parts.append(_more_seeds(findings))
    return parts


def _table(findings: Findings, results: list[Transfer]) -> Table:
    rows: list[Row] = [
        {
            "encoder": findings.encoder_name(result.encoder),
            "chain": chain_name(result.chain),
            "trials": len(result.chained),
            "direct trials": len(result.direct),
            "prefix seeds": result.n_prefix_seeds,
            DisplayName("gain", "Gain (95% interval)"): WithInterval.of(result.gain, "+.3f") if result.gain else None,
            DisplayName("holm p", "Holm's p"): result.holm_p,
            DisplayName("helped", "Helped?"): _ANSWERS[result.finding],
        }
        for result in results
    ]
    split = results[0].split
    note = (
        f"The gain is the chain's {split} {findings.metric_name} minus that of direct trials with the same settings. "
        "The interval and p include the variation between groups of pairs and between seeds. Holm's method adjusts p "
        "for the number of chains, but not the interval."
    )
    if any(result.n_prefix_seeds == 1 for result in results):
        note += (
            " If a chain's trials share one prefix seed, the result applies only to that run of the intermediate "
            "stages. Set training.intermediate.seeds to repeat those stages."
        )
    if split == DEV and not findings.folds:
        note += (
            " Dev also selected each trial's epoch, and may have been used for early stopping of the intermediate "
            "stages, which biases the result in favour of the chain."
        )
    return Table.of("transfer", "Each chain against direct training", rows, note).with_best_in_bold("gain")


def _more_seeds(findings: Findings) -> Advice:
    """Suggest a grid with only the best model's settings. The search then repeats them with different seeds."""
    changes: dict[str, object] = {}
    for name, value in params_of(findings.best_on_dev(findings.fine_tuned)).items():
        rounded = float(f"{value:.2g}") if isinstance(value, float) else value
        changes[f"search.{name}"] = f"[{rounded}]"
    changes["search.trials"] = SEEDS_ADVISED * len({trial.config for trial in findings.trials})
    changes["search.prune"] = "false"
    return Advice(
        reason=f"To test whether transfer helps, train every chain with {SEEDS_ADVISED} seeds and the same settings.",
        changes=changes,
        command=run_command(findings, another=True),
    )
