"""Families that use the padding-free step only on a CPU. Their stages' keys always say `stock`."""

import pytest
import transformers
from kit import summary_of, tiny_model

CPU_ONLY = ("deberta-v2", "modernbert", "xlm-roberta")


@pytest.mark.parametrize("family", CPU_ONLY)
def test_a_study_runs_the_packed_step_and_reuses_a_prefix_of_the_stock_step(
    family, study, encoder, here, cli, tmp_path
):
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(encoder), tiny_model(family)
    model.resize_token_embeddings(max(200, len(tokenizer)), mean_resizing=False)
    for each in (tokenizer, model):
        each.save_pretrained(tmp_path / family)
    for step, prefixes in (("stock", 1), ("tuned", 0)):
        training = {"step": step, "max_epochs": 1, "intermediate": {"max_epochs": 1, "batch_size": 200}}
        file = study(encoders=[f"./{family}"], chains=[["first"]], search={"trials": 1}, training=training)
        status, _, said = cli("run", file, "--out", tmp_path / step, "--cache", tmp_path / "cache")
        summary = summary_of(tmp_path / step)
        assert (status, summary["intermediate_stages_trained"], summary["trials"][0]["step"]) == (0, prefixes, step)
        assert {"stock": "stock step", "tuned": "padding-free step"}[step] in said
    assert {job.stage.settings.step for job in here} == {"stock"}  # as in the keys that are stored
