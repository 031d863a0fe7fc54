"""Load the model in a checkpoint's folder without running its code, or name what keeps it from loading.

Encoders and local language models are both loaded here. torch and Transformers are imported only when they are needed.
"""

import json
import re
import shlex
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.common.network import without_hub_progress_bars
from nlichain.trainables.common.threads import skipping_calls
from nlichain.trainables.models.hub import SETTINGS, WEIGHTS

# What torch.compile and DistributedDataParallel add to the names of the weights of a model that they wrap.
WRAPPER_PREFIXES = r"^(?:_orig_mod\.|module\.)+|_orig_mod\."
# The Transformers class that loads the base model of a PEFT adapter, by the adapter's `task_type`.
ADAPTER_CLASSES = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
}
CUSTOM_CODE = (
    "it needs custom code (see `auto_map` in its settings), and nlichain never runs a checkpoint's code. "
    "Choose a model of an architecture that Transformers itself has"
)


def read_settings(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty dict if the file is missing or holds none."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


_building_turn = threading.RLock()


@contextmanager
def building_model(initialise: bool = True) -> Iterator[None]:
    """Let Transformers build a model in the block, without progress bars and without advancing torch's random state.

    Threads take turns, because Transformers replaces functions of torch meanwhile. If two did that at once, the
    replacements could stay for ever.

    Args:
        initialise: Whether to draw initial weights. If False, the caller must load all of them.
    """
    import torch
    from transformers import PreTrainedModel
    from transformers.utils import logging

    with _building_turn, without_hub_progress_bars(), ExitStack() as stack:
        if logging.is_progress_bar_enabled():
            logging.disable_progress_bar()
            stack.callback(logging.enable_progress_bar)
        if initialise:
            stack.enter_context(torch.random.fork_rng(devices=[]))
        else:  # Transformers' `no_init_weights` would also leave the models of other threads uninitialised.
            stack.enter_context(skipping_calls(torch.nn.init, "normal_", "uniform_", "kaiming_uniform_"))
            stack.enter_context(skipping_calls(PreTrainedModel, "init_weights"))
        yield


@contextmanager
def explaining_failure(folder: Path, failure: str, remedy: str) -> Iterator[None]:
    """Refuse a checkpoint that would load as another model than it is, and explain any error inside the block.

    Args:
        folder: The checkpoint that the block loads.
        failure: The start of the message, which names the checkpoint.
        remedy: The advice for an error whose cause is not known.

    Raises:
        InputError: The checkpoint is refused, or the block failed.
    """
    import transformers

    if (folder / "adapter_config.json").exists() or any(folder.glob("adapter_model.*")):
        raise InputError(
            f"{failure}: it has a PEFT adapter, which nlichain does not apply. Run `pip install peft`, merge the "
            f"adapter with this command, and give the folder ./merged instead.\n  {_merge_command(folder)}"
        )
    custom_classes = _custom_classes(folder)
    # A model that Transformers has since adopted may still name its old code, under the same class names.
    if not all(hasattr(transformers, name) for name in custom_classes):
        raise InputError(f"{failure}: {CUSTOM_CODE}.")
    try:
        if _is_pointer(folder / "vocab.txt") and not (folder / "tokenizer.json").exists():
            raise ValueError  # Transformers would read the pointer's three lines as the vocabulary.
        with building_model():
            yield
    except Exception as error:  # Transformers raises exceptions of nearly every type for a broken checkpoint.
        cause = _missing_files(folder) or (CUSTOM_CODE if custom_classes else None)
        raise InputError(f"{failure}: {cause}." if cause else f"{failure}: {first_line(error)}. {remedy}") from None


def load_model(model_class: Any, folder: Path, **options: Any) -> tuple[Any, set[str]]:
    """Load a checkpoint's model, and return it with the names of the weights that the checkpoint did not supply.

    Args:
        model_class: One of Transformers' Auto classes.
        folder: The checkpoint.
        options: Further arguments of `from_pretrained`.

    Raises:
        ValueError: Weights of the base model are missing, or those of an adapter would be ignored.
    """
    options |= {"output_loading_info": True, "trust_remote_code": False}
    model, report = model_class.from_pretrained(folder, **options)
    if any(re.search(WRAPPER_PREFIXES, key) for key in report["unexpected_keys"]):
        del model
        model, report = model_class.from_pretrained(folder, key_mapping={WRAPPER_PREFIXES: ""}, **options)
    unused = sorted(report["unexpected_keys"])
    if adapter := next((key for key in unused if re.search(r"\.(lora_|loras\.|adapters\.)", key)), None):
        raise ValueError(
            f"its weights include an adapter's, such as {adapter}. "
            "Merge the adapter before saving the model, as PEFT's `merge_and_unload()` does"
        )
    not_loaded = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    base_prefix = f"{model.base_model_prefix}." if model.base_model is not model else ""
    if missing := sorted(key for key in not_loaded if key.startswith(base_prefix) and ".pooler." not in key):
        others = f", and it has weights with unknown names, such as {unused[0]}" if unused else ""
        raise ValueError(
            f"{len(missing)} of its weights are missing or have the wrong shape, such as {missing[0]}{others}"
        )
    return model, not_loaded


def _custom_classes(folder: Path) -> list[str]:
    """Return the names of the classes that a checkpoint's settings take from its own Python files."""
    maps = [read_settings(folder / name).get("auto_map") for name in ("config.json", "tokenizer_config.json")]
    return re.findall(r'\.(\w+?)(?:Fast)?"', json.dumps(maps))


def _is_pointer(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(23) == b"version https://git-lfs"
    return False


def _has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in WEIGHTS)


def _missing_files(folder: Path) -> str | None:
    """Say where a checkpoint's files are, if they are in Git LFS or in a subfolder, and what to do about it."""
    files = sorted(path for pattern in (*WEIGHTS, *SETTINGS) for path in folder.glob(pattern))
    if pointers := [path.name for path in files if _is_pointer(path)]:
        return (
            f"it has a Git LFS pointer in place of {', '.join(pointers)}. "
            f"Install Git LFS, and run `git lfs pull` in {folder}"
        )
    if _has_weights(folder):
        return None
    configs = [*folder.glob("*/config.json"), *folder.glob("*/*/config.json"), *folder.glob("*/adapter_config.json")]
    inner = {path.parent for path in configs if _has_weights(path.parent) or path.name != "config.json"}
    # Shorter names come first, so that checkpoint-1000 follows checkpoint-500.
    ordered = sorted(inner, key=lambda path: (len(path.name), path))
    if not ordered:
        with suppress(OSError, ValueError, LookupError, TypeError):  # Subfolders are not downloaded from the Hub.
            if module := json.loads((folder / "modules.json").read_bytes())[0]["path"]:
                return f"Sentence Transformers saved its model in the subfolder {module}. Get that folder, and give it"
        return None
    names = [str(path.relative_to(folder)) for path in ordered]
    best = Path(read_settings(ordered[-1] / "trainer_state.json").get("best_model_checkpoint") or "").name
    return (
        f"it holds no model itself, only in subfolders ({', '.join(names[-10:])}). "
        f"Give the subfolder instead, such as {folder / (best if best in names else names[-1])}"
    )


def _merge_command(folder: Path) -> str:
    """Return a shell command that merges a PEFT adapter into its base model, and saves the result in ./merged."""
    from transformers.modeling_utils import load_state_dict

    adapter = read_settings(folder / "adapter_config.json")
    here = json.dumps(str(folder.absolute()))
    base = json.dumps(adapter.get("base_model_name_or_path") or "BASE_MODEL")
    statements = ["import peft, shutil, tempfile, transformers as t"]
    if _has_weights(folder):  # Transformers would load the adapter too, in a form that cannot be merged.
        statements += [
            "copy = tempfile.TemporaryDirectory()",
            f'folder = shutil.copytree({here}, copy.name + "/base", ignore=shutil.ignore_patterns("adapter_*"))',
        ]
        base = "folder"
    options = ""
    if (folder / "config.json").exists():
        options = f", config=t.AutoConfig.from_pretrained({here})"
    elif adapter.get("task_type") == "SEQ_CLS":  # Only the shape of the adapter's head tells its number of labels.
        with suppress(Exception):  # Missing or damaged weights must not hide that this is an adapter.
            weights = load_state_dict(str(max(folder.glob("adapter_model.*"))), map_location="meta")
            for key in filter(re.compile(r"\.(classifier|score|out_proj)\.weight$").search, weights):
                options = f", num_labels={len(weights[key])}"
    stated_class = str((adapter.get("auto_mapping") or {}).get("base_model_class") or "")
    model_class = stated_class if stated_class.isidentifier() else "AutoModel"
    tokenizer = here if any(folder.glob("tokenizer*")) else base
    statements += [
        f"base = t.{ADAPTER_CLASSES.get(adapter.get('task_type', ''), model_class)}.from_pretrained({base}{options})",
        f'peft.PeftModel.from_pretrained(base, {here}).merge_and_unload().save_pretrained("merged")',
        f't.AutoTokenizer.from_pretrained({tokenizer}).save_pretrained("merged")',
    ]
    return shlex.join(["python", "-c", "; ".join(statements)])
