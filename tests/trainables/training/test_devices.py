import numpy as np
import pytest
import torch
from kit import hyperparameters, random_examples, tiny_model
from torch._native import registry

from nlichain import InputError, RunError
from nlichain.search.config.loader import read_study
from nlichain.search.execution.ray import cluster
from nlichain.trainables.models import gpus
from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.models.prediction import predict
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.training import devices
from nlichain.trainables.training.stepper import Stepper


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Pretends to be a machine with this card, as nvidia-smi lists it, and torch's build for this CUDA."""

    def pretend(card, cuda):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        name, driver, capability = card.split(", ")
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch, "__version__", "2.13.0")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        starts = cuda == "12.6" or (cuda == "13.0" and driver >= "580")
        built = ["sm_50", "sm_70", "sm_80", "sm_90"] if cuda == "12.6" else ["sm_75", "sm_80", "sm_90", "compute_100"]
        monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(bool(cuda)))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: tuple(map(int, capability.split("."))))

    return pretend


@pytest.mark.parametrize(
    ("card", "cuda", "reason", "remedy"),
    [
        ("A100, 550.54.15, 8.0", "13.0", "cannot start CUDA 13.0 on driver 550", "the wheel torch==2.13.0+cu126"),
        ("T4, 470.1, 7.5", "13.0", "on driver 470", "driver 525 or later and the wheel torch==2.13.0+cu126"),
        ("V100, 580.1, 7.0", "13.0", "no kernels for compute capability 7.0", "the wheel torch==2.13.0+cu126"),
        ("H100, 580.1, 9.0", None, "built without CUDA", "the wheel torch==2.13.0+cu130"),
        ("B200, 570.1, 10.0", "13.0", "on driver 570", "Install NVIDIA driver 580 or later."),
        ("B200, 580.1, 10.0", "12.6", "no kernels", "the wheel torch==2.13.0+cu130"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_named_with_what_to_install(machine, card, cuda, reason, remedy):
    machine(card, cuda)
    assert all(part in gpus.gpu_fault() for part in (card.split(",")[0], reason, remedy))
    assert cluster.this_machine()[0].gpus == 0


@pytest.mark.parametrize("card", ["L4, 580.1, 8.9", "RTX 5090, 580.1, 12.0"])
def test_kernels_for_an_earlier_gpu_are_accepted(machine, card):
    machine(card, "13.0")
    assert cluster.this_machine()[0].gpus == 1


def test_an_unusable_gpu_is_refused_if_asked_for_and_else_warned_of(machine, study, monkeypatch):
    def allocated(asked):
        said = []
        with cluster.allocated(
            read_study(study(resources={"gpus_per_trial": asked})).study, None, [], said.append
        ) as a:
            return a.gpus, ["+cu126" in text for text in said]

    machine("A100, 550.54.15, 8.0", "13.0")
    assert (allocated(None), allocated(0)) == ((0, [True]), (0, []))
    with pytest.raises(InputError, match="cu126"):
        allocated(0.5)
    with pytest.raises(RunError, match="cu126"):  # on a cluster's worker
        devices.new_accelerator("bf16", True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus.gpu_fault() is None


@pytest.mark.parametrize(("given", "warnings"), [("2,3", 1), ("NoDevFiles", 0)])
def test_a_job_with_amd_gpus_and_no_rocm_is_warned(machine, study, monkeypatch, tmp_path, given, warnings):
    machine("no card, none, none", None)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", given)
    monkeypatch.setattr(gpus, "AMD_DRIVER", tmp_path)
    said = []
    with cluster.allocated(read_study(study(resources={"gpus_per_trial": None})).study, None, [], said.append):
        assert sum("built without ROCm" in text for text in said) == warnings


@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
def test_a_batch_of_one_pair_needs_no_compiler_although_torch_is_already_imported():
    def no_compiler(left, right):
        raise RuntimeError("Failed to find C compiler.")

    # This is how a CUDA build of torch gives Triton the products whose inner size is 1.
    registry.register_op_override("triton", "aten", "bmm", "CPU", lambda left, _: left.shape[2] == 1, no_compiler)
    torch.backends.python_native.triton.enabled = False
    torch.backends.python_native.triton.enabled = True
    with pytest.raises(RuntimeError, match="C compiler"):
        torch.bmm(torch.ones(2, 3, 1), torch.ones(2, 1, 3))
    examples = random_examples(1)
    classifier = Packed(tiny_model("bert").train(), examples.tokens)
    stepper = Stepper(classifier, examples, devices.new_accelerator("fp32", False), hyperparameters())
    assert stepper.step(np.arange(1), 1e-3).isfinite()


def test_cudnn_attention_is_off_only_while_our_models_run():
    examples, classifier, seen = random_examples(4), Classifier(tiny_model("bert")), []
    classifier.model.register_forward_hook(lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled()))
    Stepper(classifier, examples, devices.new_accelerator("fp32", False), hyperparameters()).step(examples.gold, 0.0)
    predict(classifier, examples.tokens)
    assert (seen, torch.backends.cuda.cudnn_sdp_enabled()) == ([False, False], True)
