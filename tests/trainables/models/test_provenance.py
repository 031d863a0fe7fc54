import pytest

from nlichain.trainables.models.provenance import SPELLINGS, repeats, training_sets


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("mli_train_v1.jsonl", "MedNLI"),
        ("/data/multinli/train.tsv", "MultiNLI"),
        ("mnli", "MultiNLI"),
        ("Multi-NLI", "MultiNLI"),
        ("snli_1.0_train.jsonl", "SNLI"),
        ("anli_v1.0/R1/train.jsonl", "ANLI"),
        ("wanli.jsonl", "WANLI"),
        ("sick/train_1000.tsv", "SICK"),
        ("SICK_test_annotated.txt", "SICK"),
        ("nli_fever/train.jsonl", "FEVER"),
        ("covidfact/dev.tsv", "COVID-Fact"),
        ("snli/healthver_dev.csv", "HealthVer"),
        ("sick_leave_notes.csv", None),
        ("fever_cohort/train.csv", None),
        ("diagnosisnli.csv", None),
        ("/home/anli/clinic/pairs.csv", None),
    ],
)
def test_a_set_is_known_by_its_name_or_its_path(name, found):
    assert repeats(tuple(SPELLINGS), "mine", name) == found


def test_a_set_that_the_checkpoint_never_saw_is_no_repeat():
    assert repeats(("SNLI", "MultiNLI"), "sick", "sick/train.tsv") is None


@pytest.mark.parametrize(
    ("name", "card", "found"),
    [
        ("a/b", "---\ndatasets:\n- nyu-mll/multi_nli\n- wikipedia\n- stanfordnlp/snli\n---\n", ("SNLI", "MultiNLI")),
        ("a/b", "---\ndatasets: sentence-transformers/all-nli\n---\nNot SICK.", ("SNLI", "MultiNLI")),
        ("FacebookAI/roberta-large-mnli", "---\ndatasets: [fever, 3]\n---\n", ("MultiNLI", "FEVER")),
        ("cross-encoder/nli-roberta-base", None, ("SNLI", "MultiNLI")),
        ("a/b", "---\ndatasets: [snli\n---\n", ()),
        ("a/b", "---\njust text\n---\n", ()),
    ],
)
def test_training_sets_come_from_the_card_and_from_our_list(tmp_path, name, card, found):
    if card:
        (tmp_path / "README.md").write_text(card)
    assert training_sets(name, tmp_path) == found
