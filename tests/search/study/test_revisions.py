"""The same command and folder on a changed file."""

import json

import pytest
import s3fs
from kit import LABELS, files_in, restored, rows_of, small_study, summary_of, with_copy, without_ray

from nlichain import load
from nlichain.search.cli import main
from nlichain.search.commands.demo import generated_pairs, write_pairs
from nlichain.trainables.common.store import Store

pytestmark = pytest.mark.slow
DISTINCT = list({(pair["premise"], pair["hypothesis"]): pair for pair in generated_pairs(200, 7)}.values())
PAIRS = [{key: pair[key] for key in ("premise", "hypothesis", "label")} for pair in DISTINCT]  # ids are row numbers
FIRST = PAIRS[:120]


def relabelled(pair):
    return pair | {"label": LABELS[LABELS.index(pair["label"]) - 1]}


RELABELLED = list(map(relabelled, FIRST[:15]))
SECOND = [*RELABELLED, *PAIRS[15:118], *PAIRS[120:160]][::-1]
SETTINGS = {
    "target": {"train": "pairs.jsonl", "dev": 0.2, "test": 0.25},
    "chains": [["second"]],
    "search": {"trials": 1},
    "training": {"max_epochs": 2, "intermediate": {"max_epochs": 1}},
}


@pytest.fixture(scope="module")
def first_once(tmp_path_factory, nli_encoder):
    folder = tmp_path_factory.mktemp("revisions") / "study"
    folder.mkdir()
    write_pairs(folder / "pairs.jsonl", FIRST)
    with pytest.MonkeyPatch.context() as patch:
        without_ray(patch, plots=False)
        file = small_study(folder, None, encoders=[{"name": str(nli_encoder), "keep_head": False}], **SETTINGS)
        assert main(["run", str(file), "--out", str(folder / "out")]) == 0
    return with_copy(folder)


@pytest.fixture
def grown(first_once, here):
    """The folder of a finished study, whose file has since been grown, shortened, reversed and partly relabelled."""
    folder = restored(*first_once)
    write_pairs(folder / "pairs.jsonl", SECOND)
    return folder


def run(cli, folder):
    return cli("run", folder / "study.yaml", "--out", folder / "out")


def sides(out, pairs):
    names = json.loads((out / "splits.json").read_text())["names"]
    return {(pair["premise"], pair["hypothesis"]): name for pair, name in zip(pairs, names, strict=True)}


def probabilities(out):
    return load(out).predict(PAIRS[-5:]).to_dict()


def test_a_changed_file_makes_a_revision_that_keeps_the_sides_the_prefix_and_the_earlier_model(grown, here, cli):
    out = grown / "out"
    before, earlier_sides, earlier_model = files_in(out), sides(out, FIRST), probabilities(out)
    change = "40 pairs added, 2 removed, 15 relabelled."
    assert (change in cli("check", grown / "study.yaml", "--out", out)[1], files_in(out)) == (True, before)
    status, printed, said = run(cli, grown)
    assert (status, f"revision 2 of the study. {change}" in said) == (0, True)
    assert [job.stage.parent is not None for job in here] == [True]  # only the trial, and not its prefix
    now = sides(out, SECOND)
    assert all(now[pair] == side for pair, side in earlier_sides.items() if pair in now)

    kept = out / "revisions/1"
    for name in ("summary.json", "report.html", "predictions/test/t000.csv"):
        assert (kept / name).read_bytes() == before[(out / name).relative_to(out)]
    assert probabilities(kept) == earlier_model != probabilities(out)
    assert cli("export", kept, "--out", grown / "model", "--no-log")[0] == 0

    shared = [pair for pair in SECOND if earlier_sides.get((pair["premise"], pair["hypothesis"])) == "test"]
    assert any(pair in RELABELLED for pair in shared)
    write_pairs(grown / "shared.jsonl", shared)
    since = summary_of(out)["since_last_revision"]
    for key, model in (("previous_score", kept), ("score", out)):
        assert cli("predict", model, grown / "shared.jsonl", "--out", grown / f"{key}.csv")[0] == 0
        predicted = [row["label"] for row in rows_of(grown / f"{key}.csv")]
        n_correct = sum(label == pair["label"] for label, pair in zip(predicted, shared, strict=True))
        assert since[key] == pytest.approx(n_correct / len(shared))
    assert [since[key] for key in ("previous", "added", "removed", "relabelled", "pairs")] == [
        1,
        40,
        2,
        15,
        len(shared),
    ]
    assert since["sentence"] in printed
    assert change in (out / "report.html").read_text()

    status, _, said = cli("run", grown / "study.yaml", "--out", kept)
    assert (status, "is an earlier revision" in said) == (2, True)
    assert (run(cli, grown)[0], len(here), summary_of(out)["revision"]) == (0, 1, 2)
    (kept / "splits.json").write_text("{")
    assert cli("report", out)[0] == 0
    assert "revision 1 cannot be read" in summary_of(out)["since_last_revision"]["sentence"]


def test_a_corrected_test_label_trains_nothing_and_makes_no_revision(grown, here, cli):
    row = list(sides(grown / "out", FIRST).values()).index("test")
    write_pairs(grown / "pairs.jsonl", [*FIRST[:row], relabelled(FIRST[row]), *FIRST[row + 1 :]])
    assert "0 pairs added, 0 removed, 1 relabelled" in run(cli, grown)[2]
    assert (here, summary_of(grown / "out")["revision"]) == ([], 1)


def test_a_study_on_s3_keeps_its_earlier_revision(grown, bucket, cli):
    s3fs.S3FileSystem(skip_instance_cache=True).put(str(grown / "out"), f"{bucket}/out", recursive=True)
    assert cli("run", grown / "study.yaml", "--out", f"{bucket}/out")[0] == 0
    assert probabilities(f"{bucket}/out/revisions/1") == probabilities(grown / "out")
    assert Store(f"{bucket}/out").read_json("summary.json")["since_last_revision"]["pairs"] > 0


def test_a_revision_with_merged_labels_is_not_compared_and_survives_a_damaged_record(grown, cli):
    merged = [pair if pair["label"] == "entailment" else pair | {"label": "not_entailment"} for pair in SECOND]
    write_pairs(grown / "pairs.jsonl", merged)
    earlier_sides = sides(grown / "out", FIRST)
    (grown / "out/splits.json").write_text("{")
    assert "because they have different sets of labels" in run(cli, grown)[1]
    now = sides(grown / "out", merged)
    assert all(now[pair] == side for pair, side in earlier_sides.items() if pair in now)


def test_a_file_that_shares_almost_nothing_is_refused(grown, cli):
    write_pairs(grown / "pairs.jsonl", PAIRS[117:])
    before = files_in(grown / "out")
    status, _, said = run(cli, grown)
    assert (status, "shares almost no pairs" in said, files_in(grown / "out")) == (2, True, before)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("copy", "predictions"),
        ("remove", "trials"),
        ("write", "splits.json"),  # the first time, before anything is moved
        ("write", "predictions/dev/labels.csv"),
        ("write", "selection.json"),
    ],
)
def test_a_kill_during_a_revision_loses_neither_it_nor_the_one_before(grown, cli, monkeypatch, method, name):
    out = grown / "out"
    summary = summary_of(out)
    original = getattr(Store, method)

    def die_at_name(store, given, *rest, **options):
        if given == name:
            raise Killed
        return original(store, given, *rest, **options)

    def predictions(model, label):
        assert cli("predict", model, grown / "test.jsonl", "--out", grown / f"{label}.csv")[0] == 0
        return rows_of(grown / f"{label}.csv")

    before = predictions(out, "before")
    with monkeypatch.context() as patch:
        patch.setattr(Store, method, die_at_name)
        with pytest.raises(Killed):
            run(cli, grown)
    assert predictions(out, "between") == before
    assert run(cli, grown)[0] == 0
    assert (summary_of(out / "revisions/1"), predictions(out / "revisions/1", "after")) == (summary, before)
    assert (summary_of(out)["revision"], summary_of(out)["since_last_revision"]["added"]) == (2, 40)
