"""What `check` and `run` say and do about checkpoints whose files mislead."""

import json
import shutil

import pytest
import transformers as hf
from kit import rewrite, summary_of

from nlichain import InputError, run_study
from nlichain.search.commands.demo import generated_pairs, write_pairs
from nlichain.trainables.models.tokenizer_files import CheckpointTokenizer

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.undertrained]
QUICK = {"search": {"trials": 1}, "chains": [[]], "training": {"max_epochs": 1}}


def uncased_against_its_settings(encoder, folder):
    shutil.copytree(encoder, folder)
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    return str(folder)


def test_check_says_why_text_is_lower_cased(study, encoder, cli, tmp_path):
    name = uncased_against_its_settings(encoder, tmp_path / "model")
    printed = cli("check", study(encoders=[name], **QUICK))[1]
    assert ("because its vocabulary is uncased" in printed, "are unknown" in printed) == (True, False)


@pytest.mark.filterwarnings("always:.*many tokens are unknown")
def test_many_unknown_tokens_are_told_by_check_run_and_predict(study, cli, tmp_path):
    file = study(**QUICK)
    rewrite(tmp_path / "test.jsonl", lambda pair: pair | {"hypothesis": "У пациента нет температуры"})
    commands = [("check", file), *[("run", file, "--out", tmp_path / "out")] * 2]
    for command in (*commands, ("predict", tmp_path / "out", tmp_path / "test.jsonl", "--out", tmp_path / "p.csv")):
        status, *output = cli(*command)
        assert (status, "many tokens are unknown" in "".join(output)) == (0, True)
    assert any("% in test), so it cannot read" in warning for warning in summary_of(tmp_path / "out")["warnings"])


@pytest.mark.parametrize("not_served", [[], ["/tree"]])
def test_an_adapter_on_the_hub_is_refused_with_the_command_that_merges_it(study, host, cli, not_served):
    adapter = b'{"base_model_name_or_path": "our/base"}'
    host.repositories["our/adapter"] = {"adapter_config.json": adapter, "adapter_model.safetensors": b"weights"}
    host.not_served = not_served
    status, _, said = cli("check", study(encoders=["our/adapter"]))
    assert (status, "PEFT adapter" in said, '"our/base"' in said) == (2, True, True)


@pytest.mark.may_warn("its head is not trusted")
@pytest.mark.may_warn("Test scores leave out")  # generated pairs repeat
def test_a_head_in_another_order_is_neither_kept_nor_a_baseline(study, nli_encoder, here, cli, tmp_path):
    folder = shutil.copytree(nli_encoder, tmp_path / "model")
    names = ["ENTAILMENT", "NEUTRAL", "CONTRADICTION"]
    labels = {"id2label": dict(enumerate(names)), "label2id": {name: at for at, name in enumerate(names)}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | labels))
    write_pairs(tmp_path / "train.jsonl", generated_pairs(80, 0))
    file = study(encoders=[str(folder), str(nli_encoder)], **QUICK | {"search": {"trials": 2}})
    swapped = {"entailment": "neutral", "neutral": "entailment", "contradiction": "contradiction"}
    write_pairs(tmp_path / "test.jsonl", generated_pairs(400, 2))
    rewrite(tmp_path / "test.jsonl", lambda pair: pair | {"label": swapped[pair["label"]]})  # These decide nothing.
    (warning,) = [line for line in cli("check", file)[1].splitlines() if "not trusted" in line]
    assert (str(folder) in warning, "with the order neutral, " in warning) == (True, True)
    summary = run_study(file, tmp_path / "out")
    assert [row["encoder"] for row in summary["zero_shot"]] == [str(nli_encoder)]
    assert sorted(job.stage.keep_head for job in here) == [False, True, True]
    assert warning.removeprefix("Warning: ") in summary["warnings"]
    with pytest.raises(InputError, match="`keep_head: true`, but its head is not trusted"):
        run_study(study(encoders=[{"name": str(folder), "keep_head": True}]), tmp_path / "other")


@pytest.mark.parametrize("fault", ["casing", "marker", "marker that no pair has"])
def test_only_what_was_read_wrongly_is_trained_again(study, encoder, here, tmp_path, monkeypatch, fault):
    folder = tmp_path / "model"
    if fault == "casing":
        uncased_against_its_settings(encoder, folder)
    else:
        tokenizer = hf.AutoTokenizer.from_pretrained(shutil.copytree(encoder, folder))
        tokenizer.add_special_tokens({"extra_special_tokens": ["59"]})
        tokenizer.save_pretrained(folder)
    settings = QUICK | {"encoders": [str(folder)], "chains": [["second"]]}
    file = study(**settings)
    marker = "59" if fault == "marker" else "1"
    for name in ("train", "dev", "test", "second"):
        rewrite(
            tmp_path / f"{name}.jsonl", lambda pair: pair | {"premise": pair["premise"].replace("59", "1") + marker}
        )
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(CheckpointTokenizer, "_allows", lambda *_: False)
        old = run_study(file, tmp_path / "old")
    stored = {path.name: path.read_bytes() for path in (tmp_path / "old").glob("encoders/*/tokenizer/*/*")}
    shutil.rmtree(tmp_path / "old/encoders")
    here.clear()
    assert (run_study(file, tmp_path / "old")["ensemble"], here) == (old["ensemble"], [])
    assert {path.name: path.read_bytes() for path in (tmp_path / "old").glob("encoders/*/tokenizer/*/*")} == stored
    run_study(file, tmp_path / "new", cache=tmp_path / "old")
    assert len(here) == (1 if fault == "marker that no pair has" else 2)
