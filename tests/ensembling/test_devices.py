"""Where an ensemble predicts, and how much of a GPU it takes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch
from kit import LABELS, rows_of, tiny_model
from pretend_gpu import needs_gpu, size_of

import nlichain
from nlichain.ensembling.serving import predictor
from nlichain.ensembling.serving.export import Bundle, EnsembleConfig, Member, write_export
from nlichain.trainables.data.preprocessing import Preprocessing
from nlichain.trainables.models.encoders import import_encoder, model_files
from nlichain.trainables.models.memory import free_memory

PAIRS = [{"premise": f"On day {day} the patient has fever.", "hypothesis": "There is no fever."} for day in range(9)]
SIZE = size_of(tiny_model("bert"))
FOLDS = 6


def write_ensemble(folder, encoder, family="bert", **sizes):
    """Export one member whose folds all differ, and return the size of one fold's model."""
    tokenizer_files = import_encoder("tiny", encoder, None, None)[2]
    model = tiny_model(family, **sizes)

    def files(_):
        with torch.no_grad():
            model.classifier.bias.add_(torch.randn(3))
        return tokenizer_files | model_files(model.config, model.state_dict(), LABELS)

    members = {"t000": Member("trial", Preprocessing(max_length=64), tuple(f"fold-{n}" for n in range(FOLDS)))}
    config = EnsembleConfig(list(LABELS), list(LABELS), "sum", ["t000"], 1.0, members, {}, {})
    write_export(Bundle(config, files), "", folder)
    return size_of(model)


def probabilities(model):
    return model.predict(PAIRS)[list(LABELS)].to_numpy()


@pytest.fixture(scope="module")
def export(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("ensemble")
    write_ensemble(folder, encoder)
    return folder


@pytest.fixture
def predict(cli, export, tmp_path):
    """Runs `nlichain predict` with these flags. Returns its exit status and its standard error."""
    (tmp_path / "in.csv").write_text("premise,hypothesis\n" + "the patient has fever,no fever\n" * 9)
    return lambda *flags: cli("predict", export, tmp_path / "in.csv", "--out", tmp_path / "out.csv", *flags)[::2]


def test_a_gpu_without_kernels_is_passed_over_with_a_warning(card, export, predict):
    card.capabilities = [(7, 0)]
    status, said = predict()
    assert (status, said.count("Warning: the model runs on the CPU. The Card cannot be used")) == (0, 1)
    with pytest.warns(UserWarning, match="no kernels") as caught:
        nlichain.load(export).predict(PAIRS)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match="no kernels"):
        nlichain.predict_pairs(export, PAIRS)
    assert not card.moves


@pytest.mark.parametrize(
    ("device", "message"),
    [("cuda", "no kernels"), ("cuda:0", "no kernels"), ("cuda:2", "The last GPU that torch sees is cuda:1")]
    + [(bad, "must be auto, cpu, cuda or cuda:N") for bad in ("gpu", "", "0", "cuda:", "cuda:-1", "cuda:01", "mps")],
)
def test_a_bad_or_unusable_device_is_refused_before_anything_is_written(card, cli, export, tmp_path, device, message):
    card.capabilities = [(7, 0), (9, 0)]
    out = tmp_path / "out"
    for command in (["predict", export, "in.csv"], ["export", export, "--single"], ["prompt", "study.yaml"]):
        status, _, said = cli(*command, "--out", out, "--device", device)
        assert (status, said.startswith("nlichain: --device"), message in said) == (2, True, True)
    calls = {nlichain.load: [export], nlichain.predict_pairs: [export, PAIRS], nlichain.run_prompts: [{}, out]}
    for function, arguments in calls.items():
        with pytest.raises(nlichain.InputError, match=f"`device`.*{message}"):
            function(*arguments, device=device)
    assert not out.exists()


def test_cuda_is_refused_where_there_is_no_gpu(card, predict, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, said = predict("--device", "cuda")
    assert (status, "sees no GPU, with CUDA_VISIBLE_DEVICES=''" in said) == (2, True)


@pytest.mark.parametrize(("device", "used"), [("cpu", set()), ("cuda:1", {"cuda:1"})])
def test_the_chosen_device_is_used_without_a_warning(card, export, predict, device, used):
    card.capabilities = [(7, 0), (9, 0)]
    assert predict("--device", device)[1].count("Warning") == 0
    nlichain.load(export, device=torch.device(device)).predict(PAIRS)
    assert set(card.moves) == used


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_an_unusable_second_gpu_does_not_keep_models_from_the_first(card, predict, device):
    card.capabilities = [(9, 0), (6, 1)]
    status, said = predict("--device", device)
    assert (status, "Warning" in said, set(card.moves)) == (0, False, {"cuda"})


@pytest.mark.parametrize(("room", "most_held", "moves_per_call"), [(1.5, 1, 6), (5, 3, 4), (100, 6, 0)])
def test_models_stay_on_the_gpu_only_while_half_of_it_is_free(card, export, room, most_held, moves_per_call):
    card.free = int(room * SIZE)
    expected = probabilities(nlichain.load(export, device="cpu"))
    model = nlichain.load(export)
    card.moves.clear()
    with ThreadPoolExecutor(3) as threads:
        for found in threads.map(probabilities, [model] * 3):
            np.testing.assert_array_equal(found, expected)
    assert (card.most_held, len(card.moves)) == (most_held, 3 * moves_per_call)


def test_a_small_gpu_predicts_a_file_with_one_move_for_each_model_and_chunk(card, predict, tmp_path, monkeypatch):
    card.free = int(1.5 * SIZE)
    monkeypatch.setattr(predictor, "CHUNK", 5)
    status, said = predict()
    assert (status, "Warning" in said, len(rows_of(tmp_path / "out.csv"))) == (0, False, 9)
    assert len(card.moves) == 2 * FOLDS


def test_kept_models_make_way_when_there_is_less_room_than_cuda_reported(card, export):
    card.reported = 100 * SIZE
    card.free = int(2.5 * SIZE)
    found = probabilities(nlichain.load(export, device="cuda"))
    np.testing.assert_array_equal(found, probabilities(nlichain.load(export, device="cpu")))


@pytest.mark.parametrize(("free", "message"), [(SIZE // 2, "0.0 of 80.0 GiB are free"), (0, "for CUDA to start")])
def test_a_full_gpu_gives_way_to_the_cpu_unless_it_was_asked_for(card, predict, tmp_path, free, message):
    card.free = free
    status, said = predict("--device", "cuda")
    assert (status, message in said, "--device cpu" in said) == (1, True, True)
    assert not (tmp_path / "out.csv").exists()
    status, said = predict()
    assert (status, message in said, said.count("runs on the CPU")) == (0, True, 1)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
def test_a_real_gpu_gives_the_cpus_answers_with_any_amount_of_room(encoder, tmp_path, family):
    size = write_ensemble(tmp_path, encoder, family, intermediate_size=2**16)  # 50 MB
    expected = probabilities(nlichain.load(tmp_path, device="cpu"))
    probabilities(nlichain.load(tmp_path, device="cuda:0"))  # cuBLAS keeps the workspace that this allocates
    total = torch.cuda.mem_get_info()[1]
    free_memory()
    fillers = []  # They take the free parts of the blocks that earlier tests left in torch's cache.
    try:
        torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / total)
        with suppress(torch.OutOfMemoryError):
            while True:
                fillers.append(torch.empty(2**20, device="cuda"))
        for room, kept in [(40, FOLDS), (5, 2), (0.2, 0)]:
            free_memory()
            before = torch.cuda.memory_allocated()
            torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + room * size) / total)
            model = nlichain.load(tmp_path)
            if not kept:
                with pytest.warns(UserWarning, match="runs on the CPU.*GiB are free"):
                    probabilities(model)
            np.testing.assert_allclose(probabilities(model), expected, atol=2e-3)
            with torch.inference_mode():
                np.testing.assert_allclose(probabilities(model), expected, atol=2e-3)
            held = round((torch.cuda.memory_allocated() - before) / size)
            assert held < FOLDS if kept == 2 else held == kept
            del model
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
