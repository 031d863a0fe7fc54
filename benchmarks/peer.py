"""A study file's search, written the usual way with Trainer, Ray Tune and Optuna. Prints its best model's scores.

It gets what a careful user would give it: data tokenised once, reused workers, ASHA pruning, the best epoch kept, and
the test split predicted for the winner alone. With --share it also trains each intermediate stage only once.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from nlichain.search.config.loader import read_study
from nlichain.search.config.schema import Range, Study
from nlichain.search.study.data.corpus import read_corpus
from nlichain.trainables.common.environment import keep_private

Sets = dict[str, list[dict[str, Any]]]


def load(source: str) -> Any:
    import transformers as hf

    return hf.AutoModelForSequenceClassification.from_pretrained(source, num_labels=3)


def trainer(model: Any, study: Study, train: Any, dev: Any, rate: float, batch: int, epochs: int, seed: int) -> Any:
    import transformers as hf

    arguments = hf.TrainingArguments(
        tempfile.gettempdir(), learning_rate=rate, per_device_train_batch_size=batch, per_device_eval_batch_size=64,
        num_train_epochs=epochs, warmup_steps=0.1, weight_decay=0.01, eval_strategy="epoch", save_strategy="no",
        seed=seed, use_cpu=True, report_to=[], disable_tqdm=True,
    )  # fmt: skip
    return hf.Trainer(
        model,
        arguments,
        train_dataset=train,
        eval_dataset=dev,
        processing_class=hf.AutoTokenizer.from_pretrained(study.encoders[0].name),
        compute_metrics=lambda found: {"accuracy": float((found.predictions.argmax(1) == found.label_ids).mean())},
    )


def intermediate(model: Any, study: Study, sets: Sets, name: str) -> Any:
    own = study.training.intermediate
    trainer(
        model, study, sets[name], sets["dev"], own.learning_rate, own.batch_size, own.max_epochs or 1, study.seed
    ).train()
    return model


def shared_prefix(study: Study, sets: Sets, source: str, name: str, folder: str) -> str:
    intermediate(load(source), study, sets, name).save_pretrained(folder)
    return folder


def trial(config: dict[str, Any], study: Study, sets: Sets, prefixes: dict[tuple[str, ...], str], scratch: str) -> None:
    import transformers as hf
    from ray import tune

    chain, best, own_id = study.all_chains[config["chain"]], 0.0, tune.get_context().get_trial_id()
    model = load(prefixes.get(chain, study.encoders[0].name))
    for name in () if chain in prefixes else chain:
        intermediate(model, study, sets, name)

    class Report(hf.TrainerCallback):
        def on_evaluate(self, *arguments: Any, metrics: dict[str, float], **options: Any) -> None:
            nonlocal best
            if metrics["eval_accuracy"] > best:
                best = metrics["eval_accuracy"]
                model.save_pretrained(Path(scratch, own_id))
            tune.report({"accuracy": best})

    epochs, seed = study.training.max_epochs, int(own_id[:6], 16)
    target = trainer(model, study, sets["train"], sets["dev"], config["rate"], config["batch"], epochs, seed)
    target.add_callback(Report())
    target.train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--share", action="store_true")
    arguments = parser.parse_args()
    keep_private()
    import ray
    import transformers as hf
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    from nlichain.search.execution.ray.cluster import local_ray, this_machine

    study = read_study(arguments.study).study
    corpus, tokenizer = read_corpus(study), hf.AutoTokenizer.from_pretrained(study.encoders[0].name)
    sets: Sets = {}
    for name, pairs in (corpus.splits | corpus.intermediates).items():
        sides = [pair.premise for pair in pairs.pairs], [pair.hypothesis for pair in pairs.pairs]
        encoded = tokenizer(*sides, truncation=True, max_length=study.training.max_length)
        sets[name] = [
            {key: encoded[key][row] for key in encoded} | {"label": corpus.labels.index(pair.label or "")}
            for row, pair in enumerate(pairs.pairs)
        ]
    test, (machine,), rates = sets.pop("test"), this_machine(), study.search.learning_rate
    assert isinstance(rates, Range)
    with tempfile.TemporaryDirectory() as scratch:
        with local_ray(machine):
            pending: dict[tuple[str, ...], Any] = {(): study.encoders[0].name}
            for chain in sorted(filter(None, study.all_chains), key=len) if arguments.share else ():
                folder = str(Path(scratch, "+".join(chain)))
                pending[chain] = ray.remote(shared_prefix).remote(study, sets, pending[chain[:-1]], chain[-1], folder)
            prefixes = {chain: ray.get(folder) for chain, folder in pending.items() if chain}
            found = tune.Tuner(
                tune.with_parameters(trial, study=study, sets=sets, prefixes=prefixes, scratch=scratch),
                param_space={
                    "chain": tune.choice(range(len(study.all_chains))),
                    "rate": tune.loguniform(rates.low, rates.high),
                    "batch": tune.choice(study.search.batch_size),
                },
                tune_config=tune.TuneConfig(
                    metric="accuracy", mode="max", num_samples=study.search.trials, reuse_actors=True,
                    search_alg=OptunaSearch(seed=study.seed), max_concurrent_trials=int(machine.cpus),
                    scheduler=ASHAScheduler(max_t=study.training.max_epochs, grace_period=2, reduction_factor=2),
                ),
                run_config=tune.RunConfig(storage_path=scratch, verbose=0),
            ).fit()  # fmt: skip
        if found.num_errors:
            raise found.errors[0]
        best = found.get_best_result().metrics
        scorer = trainer(load(str(Path(scratch, best["trial_id"]))), study, test, test, 1e-5, 32, 1, 0)
        scores = {"dev": best["accuracy"], "test": scorer.evaluate()["eval_accuracy"]}
    print("\n" + json.dumps(scores))


if __name__ == "__main__":
    main()
