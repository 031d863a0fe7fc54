"""`run` and `check` on a file of pairs, with the presets' encoders replaced by a generated one."""

import csv
import json
import shlex
from collections import Counter

import pytest
import yaml
from kit import files_in, rows_of, summary_of

from nlichain.search.commands.demo import generated_pairs
from nlichain.search.config.loader import Given, is_study_file, parse_study
from nlichain.search.tuning.planner import MOST_PAIRS_FOR_FOLDS


def write(path, pairs):
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(pairs[0]))
        writer.writeheader()
        writer.writerows(pairs)
    return path


@pytest.fixture
def pairs(tmp_path, named):
    rows = [pair | {"patient_id": f"p{at // 3}"} for at, pair in enumerate(generated_pairs(120, 0))]
    return write(tmp_path / "my notes.csv", rows)


def test_one_file_gives_a_plan_a_score_and_an_answer(pairs, here, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, printed, said = cli("run", pairs.name, "--out", "my study", "--folds", 0)
    out = tmp_path / "my study"
    assert status == 0, said
    assert "15% for dev and 20% for test, grouped by the column 'patient_id', stratified by label" in said
    summary, plan = summary_of(out), (out / "study.yaml").read_text()
    low, high = summary["ensemble"]["test_accuracy_interval"]
    score = summary["ensemble"]["test_accuracy"]
    assert f"Test accuracy: {score:.3f} (95% interval {low:.3f} to {high:.3f}), on " in printed
    assert summary["outcome"]["sentence"] in printed
    assert "nlichain export" not in printed  # a bag of words does as well on generated pairs
    assert not any(row["hypothesis"] in plan for row in rows_of(pairs))
    assert [job.stage.keep_head for job in here] == [True] * 2
    assert (len(summary["zero_shot"]), {trial["epochs"] for trial in summary["trials"]}) == (1, {3})
    patients = {row["id"]: row["patient_id"] for row in rows_of(pairs)}
    dev, test = ([patients[row["id"]] for row in rows_of(out / f"predictions/{s}/labels.csv")] for s in ("dev", "test"))
    assert set(Counter(dev + test).values()) == {3}
    assert not set(dev) & set(test)

    here.clear()
    for same in (pairs, out / "study.yaml"):
        assert (cli("run", same, "--out", out)[0], here) == (0, [])
    assert cli("run", pairs, "--out", out, "--metric", "macro_f1")[0] == 2
    assert (out / "study.yaml").read_text().count("metric: accuracy") == 1


def test_a_file_gets_folds_where_its_size_and_the_time_allow_and_keeps_what_it_got(pairs, here, cli, tmp_path):
    def plan(file, *flags):
        return cli("check", file, "--preset", "fast", *flags)[1].split("\n\n")[0].splitlines()[-1]

    large = write(tmp_path / "large.csv", generated_pairs(2 * MOST_PAIRS_FOR_FOLDS, 0))
    wards = write(tmp_path / "wards.csv", [p | {"patient": at % 5} for at, p in enumerate(generated_pairs(90, 0))])
    assert ["5 folds" in plan(pairs, *flags) for flags in ([], ["--time-limit=1h"], ["--time-limit=9s"])] == [1, 1, 0]
    assert ["15% for dev" in plan(file) for file in (large, wards)] == [True, True]
    assert "3 folds" in plan(wards, "--folds", 3)
    assert cli("check", pairs, "--folds", 1)[0] == 2
    assert cli("run", pairs, "--out", tmp_path / "out")[0] == 0
    assert (summary_of(tmp_path / "out")["folds"], len(here)) == (5, 1 + 5)
    (tmp_path / "out/study.yaml").unlink()
    for _ in ("without its plan", "with it"):
        assert "5 folds" in cli("run", pairs, "--out", tmp_path / "out", "--time-limit=1m")[2]
        assert "folds: 5" in (tmp_path / "out/study.yaml").read_text()


def test_edits_to_the_plan_are_kept_and_win(pairs, here, cli, tmp_path):
    out = tmp_path / "out"
    cli("run", pairs, "--out", out, "--folds", 2)
    edited = (out / "study.yaml").read_text().replace("trials: 1", "trials: 3")
    (out / "study.yaml").write_text(edited)
    status, _, said = cli("run", pairs, "--out", out, "--metric", "macro_f1")
    assert (status, len(summary_of(out)["trials"]), (out / "study.yaml").read_text()) == (0, 3, edited)
    assert "--metric is ignored" in said
    before = files_in(out)
    status, _, said = cli("run", write(tmp_path / "other.csv", generated_pairs(60, 1)), "--out", out)
    assert (status, "edited by hand" in said, files_in(out)) == (2, True, before)


def test_flags_reach_the_plan(named, here, cli, tmp_path):
    codes = {"entailment": "0", "neutral": "1", "contradiction": "2"}

    def own(count, seed):
        return [
            {"note": p["premise"], "claim": p["hypothesis"], "y": codes[p["label"]]}
            for p in generated_pairs(count, seed)
        ]

    (tmp_path / "snli").mkdir()
    files = [write(tmp_path / name, rows) for name, rows in (("a.csv", own(40, 0)), ("b.csv", own(21, 1)))]
    flags = ["--test", files[1], "--intermediate", write(tmp_path / "snli/train.csv", generated_pairs(20, 2))]
    flags += ["--column=premise=note", "--column=hypothesis=claim", "--column=label=y", "--metric=macro_f1"]
    status, _, said = cli("run", files[0], "--out", tmp_path / "out", *flags)
    assert (status, "--label 0=MEANING" in said, (tmp_path / "out").exists()) == (2, True, False)
    flags += [f"--label={code}={name}" for name, code in codes.items()]
    status, printed, said = cli("run", files[0], "--out", tmp_path / "out", *flags)
    summary = summary_of(tmp_path / "out")
    assert (status, "Test macro F1: " in printed, "5 folds, grouped by premise" in said) == (0, True, True)
    assert [trial["chain"] for trial in summary["trials"]] == [[], ["snli-train"]]
    assert len(rows_of(tmp_path / "out/predictions/test/labels.csv")) == 21
    assert "already trained on SNLI" in summary["warnings"][0]


@pytest.mark.parametrize("flags", [[], ["--preset", "fast"]])
def test_a_header_alone_is_told_to_add_rows(cli, tmp_path, flags):
    (file := tmp_path / "pairs.csv").write_text("premise,hypothesis,label\n")
    status, _, said = cli("check", file, *flags)
    assert (status, "holds no pairs" in said) == (2, True)


@pytest.mark.parametrize("column", ["MRN", "Patient No.", "hadm_id", "pt_id"])
def test_a_column_that_looks_like_a_patient_id_is_pointed_out(named, cli, tmp_path, column):
    rows = [pair | {column: at // 2, "topic_id": 1} for at, pair in enumerate(generated_pairs(40, 0))]
    file = write(tmp_path / "pairs.csv", rows)
    printed = cli("check", file, "--out", tmp_path / "out")[1]
    assert (printed.count("looks like a patient id"), (tmp_path / "out").exists()) == (1, False)
    fix = shlex.split(printed.split("with a file of pairs add ")[1].splitlines()[0])
    printed = cli("check", file, *fix, "--test", write(tmp_path / "other.csv", generated_pairs(9, 1)))[1]
    assert (f"grouped by the column '{column}'" in printed, "looks like" in printed) == (True, False)


def test_an_encoder_that_cannot_be_loaded_is_skipped_until_it_can(pairs, named, encoder, here, cli, tmp_path):
    named.append(str(tmp_path / "later"))
    assert f"Warning: {named[1]} is left out" in cli("check", pairs)[1]
    assert cli("run", pairs, "--out", tmp_path / "out", "--folds", 0)[0] == 0
    assert f"{named[1]} is left out" in summary_of(tmp_path / "out")["warnings"][0]
    (tmp_path / "later").symlink_to(encoder)
    assert cli("run", pairs, "--out", tmp_path / "out")[0] == 0
    summary = summary_of(tmp_path / "out")
    assert (summary["trials"][-1]["encoder"], "is left out" in str(summary["warnings"])) == (named[1], False)
    for name, advice in (
        ("./nothing", "No encoder could be loaded"),
        ("nobody/nothing", "nlichain fetch --cache cache"),
    ):
        named[:] = [name]
        status, _, said = cli("run", pairs, "--out", tmp_path / "none")
        assert (status, advice in said, (tmp_path / "none").exists()) == (2, True, False)


def test_check_names_a_download_and_does_not_make_it(pairs, named, cli, host):
    named[:] = ["cross-encoder/nli-not-here"]
    host.repositories[named[0]] = {"model.safetensors": bytes(3_000_000), "config.json": b"{}"}
    status, printed, _ = cli("check", pairs.rename(pairs.with_name("snli_dev.csv")), "--time-limit", "20m")
    assert (status, f"{named[0]}: will be downloaded, 3 MB" in printed) == (0, True)
    assert not list(host.caches.rglob("*.safetensors"))
    assert "as fit in 20 minutes" in printed
    assert "DO NOT REPORT" in printed


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("few.csv", generated_pairs(9, 0), "at least 15"),
        (
            "rare.csv",
            [*generated_pairs(30, 0), generated_pairs(1, 1)[0] | {"label": "netural"}],
            "'netural' has only 1",
        ),
        ("wards.csv", [p | {"group": p["label"]} for p in generated_pairs(30, 0)], "occurs in 1 of the 3 groups"),
        ("reviews.csv", "text,label\ngood,positive\n", "found: text, label"),
        ("pairs.xls", "", "Save it as .xlsx"),
        ("study.txt", "target: {train: [\n", "not valid YAML"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_fix(named, cli, tmp_path, name, content, said):
    (tmp_path / name).write_text(content) if isinstance(content, str) else write(tmp_path / name, content)
    status, _, error = cli("run", tmp_path / name, "--out", tmp_path / "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert said in error


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("qa.json", json.dumps({"data": [{"paragraphs": []}]})),
        ("scores.csv", "id,entailment,neutral\na,0.2,0.8\n"),
        ("cluster.yaml", "cluster_name: x\n"),
        ("summary.json", '{\n "format": 1,\n "encoders": {}}'),
        ("paper.pdf", "%PDF-1.7\0"),
        ("notes.txt", "The patient was seen today in the clinic and is doing well.\n"),
    ],
)
def test_a_file_that_is_neither_pairs_nor_a_study_is_refused_with_a_description_of_both(cli, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    status, _, error = cli("run", tmp_path / name, "--out", tmp_path / "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    assert error.startswith(f"nlichain: {tmp_path / name}")
    assert "the columns premise, hypothesis and label" in error
    assert "a YAML file with the key `target:`" in error


@pytest.mark.parametrize(
    ("name", "content", "is_study"),
    [
        ("study.YML", "", True),
        ("study", "preset: fast\ntarget:\n  train: a.csv\n", True),
        ("study.json", json.dumps({"preset": "fast", "target": {"train": "a.csv"}}, indent=1), True),
        ("pairs.json", json.dumps({"premise": "a", "hypothesis": "b", "target": "neutral"}), False),
        ("pairs.txt", "premise\thypothesis\ttarget\n", False),
    ],
)
def test_a_study_file_is_recognised_by_its_suffix_or_its_target_section(tmp_path, name, content, is_study):
    (tmp_path / name).write_text(content)
    assert is_study_file(tmp_path / name) == is_study


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--time-limit=20", "--time-limit 20: the value should be a duration with its unit"),
        ("--time-limit=0s", "--time-limit 0s: the time limit should be more than zero"),
        ("--folds=1", "--folds 1: the number of folds should be from 2 to 20"),
        ("--metric=f1", "--metric f1: this metric does not exist"),
        ("--preset=quick", "--preset quick: this preset does not exist"),
        ("--column=note=premise", "--column: 'note' is not a column role"),
        ("--preset=fast", "Set `preset` in it"),
    ],
)
def test_a_flag_that_does_not_fit_is_refused(study, cli, flags, said):
    status, _, error = cli("check", study(), flags)
    assert (status, said in error) == (2, True)


def test_a_note_that_reads_like_a_study_file_is_still_pairs(named, cli, tmp_path):
    rows = [pair | {"premise": f"{pair['premise']}\ntarget: below 130. Plan: rest"} for pair in generated_pairs(30, 0)]
    assert cli("check", write(tmp_path / "notes.csv", rows))[0] == 0


def test_the_plan_on_s3_can_be_run(pairs, here, cli, bucket):
    assert cli("run", pairs, "--out", f"{bucket}/out", "--time-limit", "1s")[0] == 0
    status, printed, _ = cli("run", f"{bucket}/out/study.yaml", "--out", f"{bucket}/out")
    assert (status, "Test accuracy" in printed, len(here)) == (0, True, 1)


@pytest.mark.parametrize("name", ["fast", "balanced", "best"])
def test_a_studys_own_keys_override_its_preset(tmp_path, name):
    own = {"preset": name, "target": {"train": "a.csv", "dev": 0.2}, "training": {"max_length": 99}}
    study = parse_study(yaml.safe_dump(own), tmp_path / "study.yaml")
    assert (study.training.max_length, study.training.recipe, study.target.stratify) == (99, "anneal", True)
    assert study.encoders[0].name == "cross-encoder/nli-MiniLM2-L6-H768"
    assert len(study.encoders) <= study.search.trials <= 30
    assert parse_study(yaml.safe_dump(own), tmp_path / "study.yaml", Given(60)).search.trials == 24
