"""Checkpoints in any layout become one layout in the store, and models are built from that."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from transformers.initialization import no_init_weights

from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.models.heads import head_meanings, head_prefixes
from nlichain.trainables.models.hub import encoder_key, stated_licence
from nlichain.trainables.models.packed.families import is_packable
from nlichain.trainables.models.provenance import training_sets
from nlichain.trainables.stage import Encoder

Files = dict[str, bytes]
Model = Any  # a Transformers model with a sequence-classification head


def import_encoder(
    name: str,
    folder: Path,
    commit: str | None,
    lowercase: bool | None,
    with_head: bool = False,
    version: int | None = None,
) -> tuple[Encoder, Files, Files]:
    """Load a checkpoint, prove that it is usable, and return it with its weight files and its tokenizer files.

    With no `version` it gets the lowest that holds all that is wanted of it, so that cached stages keep their keys.
    """
    transformers.logging.disable_progress_bar()
    try:
        config = _read_config(folder)
        vars(config).pop("nlichain_version", None)  # a member of an export can be an encoder
        tokenizer = _read_tokenizer(folder, config, lowercase)
        model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            folder, config=config, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True
        )
        body = f"{model.base_model_prefix}."
        absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        if lost := sorted(key for key in absent if key.startswith(body) and ".pooler." not in key):
            raise ValueError(f"{len(lost)} of its weights are missing or have the wrong shape, such as {lost[0]}")
        if len(tokenizer) > model.get_input_embeddings().num_embeddings:
            raise ValueError("its tokenizer has more entries than its embedding table")
        of_head = head_prefixes(model)
    except Exception as error:  # Transformers raises nearly every kind for a broken checkpoint
        raise InputError(
            f"Encoder {name}: cannot be loaded: {first_line(error)}. "
            "Name a Hugging Face encoder with its config, weights and vocabulary."
        ) from None
    head = () if absent else head_meanings(config)
    weights = {key: value for key, value in model.state_dict().items() if key not in absent}
    if version is None:
        beside_body = any(not key.startswith((body, *of_head)) for key in weights)
        version = 2 if beside_body or (with_head and head) or config.model_type == "xlnet" else 1
    if version == 1:
        weights = {key: value for key, value in weights.items() if key.startswith(body)}
    else:
        config.nlichain_version = version
        weights = {key: value for key, value in weights.items() if head or not key.startswith(of_head)}
    if reads_as_xlnet(config) and not head:  # a trained head is read as its own tokenizer reads it
        tokenizer.init_kwargs["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
        tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"]
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        vocabulary = {path.name: path.read_bytes() for path in Path(scratch).iterdir()}
    lowers = tokenizer.tokenize("The Patient") == tokenizer.tokenize("the patient")
    embeddings = getattr(model.base_model, "embeddings", None)
    reserved = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)  # RoBERTa starts at 2
    key = encoder_key(folder, lowers, version)
    encoder = Encoder(
        name=name,
        key=key,
        commit=commit,
        tokenizer=digest({file: data.decode("latin-1") for file, data in vocabulary.items()}),
        family=config.model_type,
        tunable=is_packable(config, on_gpu=True),
        packed_on_cpu=is_packable(config),
        seed_name=name if commit else key,
        lowercase=lowers,
        parameters=model.num_parameters(),
        positions=max(getattr(config, "max_position_embeddings", 0), 0) - (0 if reserved is None else reserved + 1)
        or 512,
        licence=stated_licence(folder),
        head=head,
        version=version,
        trained_on=training_sets(name, folder),
    )
    return encoder, model_files(config, weights, head if version > 1 else ()), vocabulary


def _read_config(folder: Path) -> Any:
    path = next((folder / name for name in ("config.json", "bert_config.json") if (folder / name).exists()), None)
    if path is None:
        raise ValueError("it has no config.json")
    settings = json.loads(path.read_bytes())
    if "model_type" in settings:
        return transformers.AutoConfig.from_pretrained(path)
    if not (folder / "vocab.txt").exists():
        raise ValueError("its config.json has no model_type, and it has no vocab.txt as an early BERT would")
    return transformers.BertConfig.from_dict(settings)  # BioBERT, SciBERT and ClinicalBERT predate model_type


def _read_tokenizer(folder: Path, config: Any, lowercase: bool | None) -> Any:
    settings, pieces = folder / "tokenizer_config.json", folder / "vocab.txt"
    declared = settings.exists() and "do_lower_case" in json.loads(settings.read_bytes())
    if lowercase is None and not declared and pieces.exists():
        # With no setting Transformers lower-cases, which ruins a cased vocabulary without a word.
        words = [word for word in pieces.read_text(encoding="utf-8").split() if not word.startswith("[")]
        lowercase = sum(word != word.lower() for word in words) < 0.02 * len(words)
    options = {} if lowercase is None else {"do_lower_case": lowercase}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, config=config, **options)
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise ValueError("it has no vocabulary, so every word would read as unknown")
    if tokenizer.pad_token_id is None:
        if tokenizer.eos_token is None:
            raise ValueError("its tokenizer has no padding token, and no end token to pad with")
        tokenizer.pad_token = tokenizer.eos_token  # as decoders do
    if lowercase and tokenizer.tokenize("The Patient") != tokenizer.tokenize("the patient"):
        raise ValueError("its tokenizer cannot lower-case; remove `lowercase: true`")
    if getattr(config, "pad_token_id", None) in (None, -1):
        config.pad_token_id = tokenizer.pad_token_id
    return tokenizer


@contextmanager
def unpacked(files: Mapping[str, bytes]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in files.items():
            Path(scratch, name).write_bytes(data)
        yield scratch


def load_tokenizer(files: Mapping[str, bytes]) -> Any:
    with unpacked(files) as folder:
        return transformers.AutoTokenizer.from_pretrained(folder)


def model_files(config: Any, weights: Mapping[str, torch.Tensor], labels: Sequence[str]) -> Files:
    """A checkpoint in the standard layout. `labels` is empty for an encoder with no head."""
    settings = config.to_dict() | {"dtype": "float32", "nlichain_labels": list(labels)}
    for key in ("_name_or_path", "architectures", "id2label", "label2id", "problem_type"):
        settings.pop(key, None)
    if labels:
        settings |= {"id2label": dict(enumerate(labels)), "label2id": {name: at for at, name in enumerate(labels)}}
    tensors = {key: value.detach().to("cpu", copy=True).contiguous() for key, value in weights.items()}
    return {
        "config.json": json.dumps(settings, indent=1).encode(),
        "model.safetensors": safetensors.torch.save(tensors, {"format": "pt"}),
    }


def stored_labels(files: Mapping[str, bytes]) -> tuple[str, ...]:
    """What the outputs of the head in `files` mean. Empty where they hold none."""
    return tuple(json.loads(files["config.json"])["nlichain_labels"])


def stored_version(config: Any) -> int:
    """The `Encoder.version` that a model descends from."""
    return getattr(config, "nlichain_version", 1)


def reads_as_xlnet(config: Any) -> bool:
    """Padded on the left, and with segments. Models of version 1 were trained without either, and stay so."""
    return config.model_type == "xlnet" and stored_version(config) > 1


def build_model(files: Mapping[str, bytes], labels: Sequence[str] | None = None, fresh_head: bool = False) -> Model:
    """The model in `files`. Its head starts from torch's seed if it has other labels, or if a fresh one is wanted."""
    settings = json.loads(files["config.json"])
    own = settings.pop("nlichain_labels")
    labels = list(own if labels is None else labels)
    settings |= {"id2label": dict(enumerate(labels)), "label2id": {name: at for at, name in enumerate(labels)}}
    config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
    whole = own == labels and not fresh_head
    # A fresh head follows the whole body's draws from the seed, so those can be skipped only where there is none.
    with no_init_weights() if whole else nullcontext():
        model = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    model.tie_weights()
    weights = safetensors.torch.load(files["model.safetensors"])
    if not whole and stored_version(config) == 1:
        weights = {key: value for key, value in weights.items() if key.startswith(f"{model.base_model_prefix}.")}
    elif not whole:
        of_head = head_prefixes(model)
        weights = {key: value for key, value in weights.items() if not key.startswith(of_head)}
    model.load_state_dict(weights, strict=whole)
    return model
