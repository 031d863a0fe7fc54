"""One member of an ensemble as one ordinary checkpoint, which needs nothing of nlichain to run."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch

from nlichain.ensembling.serving.export import Bundle, Member
from nlichain.ensembling.serving.predictor import member_tokens
from nlichain.trainables.data.labels import match_head
from nlichain.trainables.models.encoders import Files, Model, build_model, load_tokenizer, model_files, stored_labels
from nlichain.trainables.models.heads import output_layer, relabel
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.training.own_head import FITTED_ON

WEIGHTS, TOKENIZER_SETTINGS = "model.safetensors", "tokenizer_config.json"
Texts = Sequence[tuple[str, str]]


def single_model(bundle: Bundle, name: str, temperature: float, train: Texts) -> Bundle:
    """The member's fold models become their soup. `train` fits a head whose outputs must be merged."""
    config, member = bundle.config, replace(bundle.config.members[name], checkpoints=(".",))
    files = _soup(bundle, config.checkpoints(name))
    model, vocabulary = build_model(files).eval(), {file: data for file, data in files.items() if file != WEIGHTS}
    match = match_head(stored_labels(files), config.meanings) or ()
    relabel(model, match, config.meanings, lambda: _sample_logits(model, vocabulary, member, train))
    with torch.no_grad():  # softmax(logits / T), with no code to carry T
        for parameter in model.get_submodule(output_layer(model)).parameters():
            parameter /= temperature
    files = vocabulary | model_files(model.config, model.state_dict(), config.meanings)
    names = {"id2label": dict(enumerate(config.labels)), "label2id": {n: at for at, n in enumerate(config.labels)}}
    # Without `architectures`, CrossEncoder takes it for a bare encoder, and gives it a new head with one output.
    files["config.json"] = _with(files["config.json"], **names, architectures=[type(model).__name__])
    limits = {"model_max_length": member.max_length, "split_special_tokens": True}
    files[TOKENIZER_SETTINGS] = _with(files[TOKENIZER_SETTINGS], **limits)
    return Bundle(
        replace(config, operator="sum", picks=[name], temperature=1.0, members={name: member}), lambda _: dict(files)
    )


def _soup(bundle: Bundle, checkpoints: Sequence[str]) -> Files:
    """The mean of their weights (Wortsman and others, 2022). It works since they began from the same ones."""
    files = bundle.files(checkpoints[0])
    mean = safetensors.torch.load(files[WEIGHTS])
    for count, checkpoint in enumerate(checkpoints[1:], 2):
        for key, tensor in safetensors.torch.load(bundle.files(checkpoint)[WEIGHTS]).items():
            if tensor.is_floating_point():
                mean[key] = mean[key].lerp(tensor, 1 / count)
    return files | {WEIGHTS: safetensors.torch.save(mean)}


def _sample_logits(model: Model, vocabulary: Files, member: Member, train: Texts) -> torch.Tensor:
    rows = np.random.default_rng(0).permutation(len(train))[:FITTED_ON]
    tokens = member_tokens(load_tokenizer(vocabulary), member, [train[row] for row in rows])
    batches = np.array_split(np.argsort(-tokens.lengths, kind="stable"), -(-len(tokens) // 16))
    return torch.cat([Classifier(model).logits(tokens, batch) for batch in batches])


def _with(settings: bytes, **changes: object) -> bytes:
    return json.dumps(json.loads(settings) | changes, indent=1).encode()
