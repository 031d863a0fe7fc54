"""What nlichain changes for the whole process, when two threads overlap without nesting."""

import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from nlichain.trainables.common.environment import library_settings
from nlichain.trainables.common.threads import ignoring_warnings


def test_ignored_warnings_are_only_those_of_one_thread():
    before = list(warnings.filters)
    with ThreadPoolExecutor(1) as other:
        theirs = ignoring_warnings()
        with ignoring_warnings():
            warnings.warn("ours", stacklevel=1)
            with pytest.raises(UserWarning):
                other.submit(warnings.warn, "the program's").result()
            other.submit(theirs.__enter__).result()
        other.submit(warnings.warn, "ours too").result()
        other.submit(theirs.__exit__, None, None, None).result()
    assert warnings.filters == before


def test_telemetry_stays_off_until_the_last_call_ends_and_the_programs_changes_stay(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    monkeypatch.delenv("MLFLOW_LOGGING_LEVEL")
    first = library_settings()
    first.__enter__()
    with library_settings():
        first.__exit__(None, None, None)
        assert os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"
        os.environ["MLFLOW_LOGGING_LEVEL"] = "DEBUG"
    assert ("HF_HUB_DISABLE_TELEMETRY" in os.environ, os.environ["MLFLOW_LOGGING_LEVEL"]) == (False, "DEBUG")


def test_models_that_threads_build_at_once_leave_torch_able_to_initialise_weights(monkeypatch):
    import torch
    import transformers
    from kit import LABELS, tiny_model

    from nlichain.trainables.models.encoders import build_model, model_files

    model = tiny_model("bert")
    files = model_files(model.config, model.state_dict(), LABELS)
    auto_class = transformers.AutoModelForSequenceClassification
    both_inside = threading.Barrier(2)

    def from_config(*arguments, original=auto_class.from_config, **options):
        with pytest.raises(threading.BrokenBarrierError):
            both_inside.wait(0.5)
        return original(*arguments, **options)

    monkeypatch.setattr(auto_class, "from_config", from_config)
    before = torch.nn.init.normal_
    with ThreadPoolExecutor() as pool:
        list(pool.map(build_model, [files, files]))
    assert torch.nn.init.normal_ is before


def test_another_thread_gets_initial_weights_and_new_random_numbers_while_a_model_loads(monkeypatch):
    import torch
    import transformers
    from kit import LABELS, tiny_model

    from nlichain.trainables.models.encoders import build_model, model_files

    model = tiny_model("bert")
    files = model_files(model.config, model.state_dict(), LABELS)
    auto_class = transformers.AutoModelForSequenceClassification
    theirs = []

    def from_config(*arguments, original=auto_class.from_config, **options):
        with ThreadPoolExecutor(1) as other:
            theirs.append(other.submit(torch.nn.Linear, 8, 8).result().weight)
        return original(*arguments, **options)

    monkeypatch.setattr(auto_class, "from_config", from_config)
    torch.manual_seed(0)
    build_model(files)
    theirs.append(torch.nn.Linear(8, 8).weight)
    torch.manual_seed(0)
    assert all(torch.equal(weight, torch.nn.Linear(8, 8).weight) for weight in theirs)
