import shutil
from pathlib import Path

import pytest
import torch

from nlichain.ensembling import predict_pairs
from nlichain.trainables import RunError
from nlichain.trainables.models.packed.classifier import Packed

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1/export"
PAIRS = [(f"On day {day} the patient has fever.", "There is no fever.") for day in range(40)]


def test_a_batch_that_does_not_fit_is_split_as_in_training(monkeypatch, tmp_path):
    export = shutil.copytree(FIXTURE, tmp_path / "export")
    expected, logits = predict_pairs(export, PAIRS), Packed.logits

    def with_room_for(most):
        def limited(self, tokens, rows):
            if len(rows) > most:
                raise torch.OutOfMemoryError
            return logits(self, tokens, rows)

        monkeypatch.setattr(Packed, "logits", limited)
        return predict_pairs(export, PAIRS)

    assert with_room_for(3) == [pytest.approx(row, abs=1e-5) for row in expected]
    with pytest.raises(RunError, match="even with one pair at a time"):
        with_room_for(0)
