"""A study's selection as a bundle to export or to predict with, and its model card."""

from typing import Any

from nlichain.ensembling.export import Bundle, EnsembleConfig, Member
from nlichain.search.config.schema import chain_name
from nlichain.search.storage.directory import StudyDirectory
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.store import Damaged
from nlichain.trainables.stage import encoder_entry, stage_entry


def bundle_of(directory: StudyDirectory) -> Bundle:
    store, manifest, choice = directory.store, directory.manifest(), directory.selection()
    if choice is None:
        raise InputError(f"{store.url}: has no selection yet. Finish `nlichain run`, or run `nlichain select`.")
    picks = choice["ensemble"]["picks"]
    trials = {trial.id: trial for trial in directory.trials() if trial.id in picks}

    def gone(names: list[str]) -> InputError:
        return InputError(
            f"{store.url}: the weights of {', '.join(names)} were cleaned away or are damaged. To get them back, run "
            f"`nlichain run STUDY --out {store.url}` again: it keeps this selection and trains just those members."
        )

    def files(name: str) -> dict[str, bytes]:
        encoder = manifest.encoders[trials[name].encoder]
        try:
            return store.load(encoder_entry(encoder.key, "tokenizer")) | store.load(
                stage_entry(trials[name].stage, "weights")
            )
        except Damaged:
            raise gone([name]) from None

    if lost := [name for name, trial in trials.items() if not store.has(stage_entry(trial.stage, "weights"))]:
        raise gone(lost)
    members = {}
    for name, trial in trials.items():
        encoder = manifest.encoders[trial.encoder]
        length = min(manifest.identity["training.max_length"], encoder.positions)
        members[name] = Member(trial.strip_deid, length, encoder.tokenizer)
    target = manifest.settings["target"]
    columns = {role: name for role, name in target["columns"].items() if name and role != "group"}
    operator, temperature = choice["ensemble"]["operator"], choice["temperature"]
    return Bundle(
        EnsembleConfig(
            manifest.labels, manifest.meanings, operator, picks, temperature, members, columns, target["labels"]
        ),
        files,
    )


def _code(text: str) -> str:
    """A user's name as Markdown code, in which it stays text."""
    return "`" + " ".join(text.replace("`", "'").replace("|", "/").split()) + "`"


def _figure(figures: dict[str, Any], key: str) -> str:
    value, interval = figures.get(key), figures.get(f"{key}_interval")
    return "–" if value is None else f"{value:.3f}" + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")


def model_card(directory: StudyDirectory, config: EnsembleConfig) -> str:
    manifest, summary = directory.manifest(), directory.store.read_json("summary.json") or {}
    trials = [trial for trial in directory.trials() if trial.id in config.members]
    encoders = [manifest.encoders[name] for name in dict.fromkeys(trial.encoder for trial in trials)]
    lines = [
        f"# {_code(manifest.name)}: the {config.operator} of {len(trials)} sentence-pair classifiers",
        "",
        "> **Weights can memorise their training text.** If this was trained on patient text, treat it as patient "
        "data: share it only as the data's own agreement allows. It is a research model, not a medical device.",
        "",
        f"Made with nlichain. Labels: {', '.join(map(_code, config.labels))}. Confidences are calibrated on dev, with "
        f"temperature {config.temperature:.3g}.",
        "",
        "    nlichain predict THIS_FOLDER pairs.csv --out predictions.csv",
        "",
        "Each folder under `members/` is also an ordinary Transformers checkpoint.",
        "",
        "## Members",
        "",
        "| Member | Weight | Encoder | Chain before the target | Learning rate | Batch | De-identification marks |",
        "|---|---|---|---|---|---|---|",
        *(
            f"| {t.id} | {config.picks.count(t.id)} | {_code(t.encoder)} | {_code(chain_name(t.chain))} | "
            f"{t.learning_rate:.2e} | {t.batch_size} | {'stripped' if t.strip_deid else 'kept'} |"
            for t in trials
        ),
    ]
    if (figures := summary.get("ensemble")) and figures["members"].keys() == config.members.keys():
        lines += [
            "",
            "## Figures",
            "",
            "| With 95% intervals | Dev (flattered by selection) | Cross-validated | Test |",
        ]
        lines.append("|---|---|---|---|")
        for metric in dict.fromkeys((summary["metric"], "accuracy")):
            for name, own in (("Ensemble", figures), ("Best single model", summary["best_single"])):
                configs = " | ".join(_figure(own, f"{split}_{metric}") for split in ("dev", "cv", "test"))
                lines.append(f"| {name}, {metric} | {configs} |")
        lines += ["", summary["verdict"]["sentence"]]
    lines += [
        "",
        "## Licences to check",
        "",
        "These weights derive from each of the following, whose terms may bind them.",
        "",
    ]
    for encoder in encoders:
        revision = f" at {encoder.commit}" if encoder.commit else ""
        stated = f"its card states {encoder.licence}" if encoder.licence else "it states no licence"
        lines.append(f"- The encoder {_code(encoder.name)}{revision}: {stated}.")
    lines += [f"- The intermediate set {_code(name)}." for name in dict.fromkeys(n for t in trials for n in t.chain)]
    return "\n".join([*lines, "- The target set, and any data use agreement that it came with.", ""])
