"""The back end that runs a causal or sequence-to-sequence Transformers model on this machine."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import RunError, first_line
from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.models.device import USE_THE_CPU, resolved_device
from nlichain.trainables.models.folders import explaining_failure, load_model
from nlichain.trainables.models.hub import find_folder, revision
from nlichain.trainables.prompting.replies import CUT, Reply, Request


class Local:
    """Generates replies in batches with a Transformers model. The weights are loaded by the first call of `generate`.

    Args:
        name: The model's name, for messages.
        source: The model's folder, or its name on the hub.
        batch_size: The most prompts in one batch.
        window: The context window in tokens, or None to use the model's own.
        downloads: The download cache in which to look for the model.
        device: A value that `checked_device` returned.
        warn: Receives the warning that the CPU is used instead of a GPU.
    """

    concurrency = 1

    def __init__(
        self,
        name: str,
        source: str,
        batch_size: int,
        window: int | None,
        downloads: Downloads | None = None,
        device: str = "auto",
        warn: Callable[[str], None] = warnings.warn,
    ) -> None:
        self.name = name
        self.batch_size = batch_size
        self._window = window
        self._device = device
        self._warn = warn
        self._folder, commit = find_folder(source, downloads=downloads)
        self.identity: object = [commit or revision(self._folder), window]
        self._loaded: tuple[Any, Any] | None = None

    def close(self) -> None:
        """Free the model's memory. A later call of `generate` loads the model again."""
        self._loaded = None

    def _load(self) -> tuple[Any, Any]:
        import torch
        import transformers as hf

        from nlichain.trainables.models.gpus import without_triton_kernels
        from nlichain.trainables.models.memory import if_it_fits

        without_triton_kernels()
        self._device = resolved_device(self._device, self._warn)
        failure = f"The model {self.name} could not be loaded for text generation"
        remedy = "Give a causal or sequence-to-sequence language model under `prompting.models`."
        with explaining_failure(self._folder, failure, remedy):
            config = hf.AutoConfig.from_pretrained(self._folder, trust_remote_code=False)
            model_class = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
            model, _ = load_model(model_class, self._folder, dtype=torch.float32 if self._device == "cpu" else "auto")
            tokenizer = hf.AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
        tokenizer.padding_side = "right" if config.is_encoder_decoder else "left"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        if if_it_fits(lambda: model.to(self._device)) is None:
            raise self._out_of_memory("loading", f"Free the GPU, choose a smaller model, or {USE_THE_CPU}.")
        return model.eval(), tokenizer

    def _out_of_memory(self, activity: str, remedy: str) -> RunError:
        import torch

        from nlichain.trainables.models.memory import describe_gpu_memory, gpu_memory

        cause = f"The model {self.name} ran out of memory while {activity}"
        if self._device != "cpu":
            cause += f" on the GPU: {describe_gpu_memory(gpu_memory(torch.device(self._device).index))}"
        return RunError(f"{cause}. {remedy}")

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        """Return a reply for each request, using the first request's settings for the whole batch.

        A prompt that does not fit in the context window is not truncated. Its reply is empty and has a `fault`.
        """
        from nlichain.trainables.models.memory import if_it_fits

        self._loaded = self._loaded or self._load()
        model, tokenizer = self._loaded
        config = model.config
        settings = requests[0]
        configured = getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", None)
        window = self._window or configured or tokenizer.model_max_length
        prompts = [self._encode(tokenizer, request.prompt) for request in requests]
        room = window - (0 if config.is_encoder_decoder else settings.max_tokens)
        fitting = [index for index, ids in enumerate(prompts) if len(ids) <= room]
        batch = [prompts[index] for index in fitting]
        generated = if_it_fits(lambda: self._generate_batch(model, tokenizer, batch, settings)) if batch else []
        if generated is None:
            raise self._out_of_memory("generating", "Free some memory, or lower its `batch_size` or its `window`.")
        replies = dict(zip(fitting, generated, strict=True))
        fault = f"the prompt and its reply are longer than the model's window of {window} tokens"
        return [replies.get(index, Reply("", fault, 0, 0)) for index in range(len(requests))]

    @staticmethod
    def _encode(tokenizer: Any, prompt: str) -> list[int]:
        if not tokenizer.chat_template:
            return tokenizer(prompt)["input_ids"]
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], tokenize=False, add_generation_prompt=True
        )
        return tokenizer(text, add_special_tokens=False)["input_ids"]

    def _generate_batch(self, model: Any, tokenizer: Any, prompts: list[list[int]], request: Request) -> list[Reply]:
        import torch

        start = time.perf_counter()
        inputs = tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(model.device)
        sampling = (
            {"do_sample": True, "temperature": request.temperature} if request.temperature else {"do_sample": False}
        )
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        try:
            with torch.random.fork_rng(devices=gpus):  # the caller's random state is restored afterwards
                torch.manual_seed(derive_seed(request.prompt, request.repeat))
                output = model.generate(
                    **inputs, max_new_tokens=request.max_tokens, pad_token_id=tokenizer.pad_token_id, **sampling
                )
        except IndexError as error:
            raise RunError(
                f"The model {self.name} failed while generating: {first_line(error)}. Lower its `window`."
            ) from None
        eos = model.generation_config.eos_token_id
        end_tokens = {tokenizer.eos_token_id, *(eos if isinstance(eos, list) else [eos])}
        seconds = (time.perf_counter() - start) / len(prompts)
        replies = []
        reply_start = 1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        for prompt, ids in zip(prompts, output[:, reply_start:].tolist(), strict=True):
            length = next((index + 1 for index, token in enumerate(ids) if token in end_tokens), None)
            decoded = tokenizer.decode(ids[:length], skip_special_tokens=True)
            text = decoded
            for stop in request.stop:
                text = text.split(stop)[0]
            fault = CUT if length is None and text == decoded else None
            replies.append(Reply(text, fault, len(prompt), length or len(ids), seconds))
        return replies
