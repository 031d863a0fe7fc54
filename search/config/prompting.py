"""The schema of the study file's `prompting:` section."""

import json
import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from nlichain.search.config.values import (
    Count,
    File,
    Lower,
    ModelName,
    Rate,
    Section,
    Several,
    Size,
    as_named,
    distinct,
)
from nlichain.trainables.prompting.address import Address

# Request fields that `extra_body` may not set, and what to do instead.
_RESERVED_FIELDS = {
    "model": "Set `name` in the model's entry instead",
    **dict.fromkeys(("messages", "prompt", "input"), "Use `prompting.template` instead"),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "Set `max_tokens` in the model's entry instead"),
    **{name: f"Set `{name}` in the model's entry instead" for name in ("temperature", "reasoning_effort")},
    "n": "Use `prompting.repeats` instead",
    **dict.fromkeys(("stream", "stream_options"), "Remove it, because nlichain does not stream replies"),
    **dict.fromkeys(
        ("tools", "tool_choice", "functions", "function_call"), "Remove it, because nlichain reads only text replies"
    ),
    **dict.fromkeys(
        ("api_key", "api-key", "authorization"),
        "Put the key in an environment variable, and give its name as `api_key_env`",
    ),
}


def _infer_types(value: Any) -> Any:
    """Convert strings that look like numbers or Booleans to those types, at any depth of a value.

    The study file's loader reads every scalar as a string, and there is no schema for a server's extra fields.
    """
    if isinstance(value, dict):
        return {name: _infer_types(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_infer_types(item) for item in value]
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]*)", value):
        return int(value)
    if re.fullmatch(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", value):
        return float(value)
    return {"true": True, "false": False}.get(value.lower(), value)


def _request_fields(value: Any) -> dict[str, Any]:
    """Validate `extra_body`, which is a mapping or a JSON string, and return its request fields."""
    try:
        fields = json.loads(value) if isinstance(value, str) else _infer_types(value)
        json.dumps(fields, allow_nan=False)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError("the value should hold request fields, such as {seed: 1}, or a JSON object in quotes")
    for name in fields:
        if remedy := _RESERVED_FIELDS.get(name.lower()):
            raise ValueError(f"the extra fields may not set `{name}`. {remedy}")
    return fields


class TokenPrices(Section):
    """The price of one million prompt tokens, and of one million completion tokens."""

    prompt: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    completion: Annotated[float, Field(ge=0, allow_inf_nan=False)]


class PromptedModel(ModelName):
    """One model to prompt. It runs on the server at `endpoint`, or on this machine if it has no endpoint."""

    endpoint: str | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    price_per_million: TokenPrices | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    max_tokens: Count | None = None
    reasoning_effort: Annotated[str, Lower] | None = None
    extra_body: Annotated[dict[str, Any], BeforeValidator(_request_fields)] = {}
    window: Size | None = None
    concurrency: Annotated[int, Field(ge=1, le=256)] = 4
    batch_size: Count = 8

    @field_validator("endpoint")
    @classmethod
    def _normalize_url(cls, value: str | None) -> str | None:
        return str(Address.parse(value or ""))

    @field_validator("reasoning_effort")
    @classmethod
    def _check_effort(cls, value: str | None) -> str | None:
        if not re.fullmatch(r"[a-z_-]+", value or "") or value in ("true", "false"):
            raise ValueError(
                "the value should be a level that the server accepts, such as none, minimal, low, medium or high"
            )
        return value

    @model_validator(mode="after")
    def _require_endpoint_for_fields(self) -> Self:
        if self.request_fields and not self.endpoint:
            key = "reasoning_effort" if self.reasoning_effort else "extra_body"
            raise ValueError(
                f"`{key}` works only with a server, and {self.name} has no `endpoint`. "
                f"Add `endpoint`, or remove `{key}`"
            )
        return self

    @property
    def request_fields(self) -> dict[str, Any]:
        """Return the extra fields for the body of every request: `extra_body`, and any `reasoning_effort`."""
        return self.extra_body | ({"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {})


class Prompting(Section):
    """The models to prompt, and the kinds of prompt to try. docs/study.md describes each key."""

    models: Several[Annotated[PromptedModel, BeforeValidator(as_named)]]
    shots: Several[Annotated[int, Field(ge=0)]] = [0, 10]
    chain_of_thought: Several[bool] = [False, True]
    aligned_answers: Several[bool] = [False, True]
    repeats: Count = 3
    limit: Size | None = None
    rationale_model: Annotated[PromptedModel, BeforeValidator(as_named)] | None = None
    max_cost: Rate | None = None
    template: File | None = None
    answers: dict[str, str] = {}

    @model_validator(mode="after")
    def _require_distinct_names(self) -> Self:
        distinct([model.name for model in self.models])
        return self

    @property
    def local_models(self) -> list[str]:
        """Return the names of the models that run on this machine, including one that only writes rationales."""
        models = list(self.models)
        if any(self.shots) and True in self.chain_of_thought:
            models.append(self.rationale_writer)
        return [model.name for model in models if not model.endpoint]

    @property
    def rationale_writer(self) -> PromptedModel:
        """Return the model that writes the few-shot examples' rationales: `rationale_model`, or else the first model.

        If `rationale_model` gives only a name, and an entry of `models` has that name, that entry is returned.
        """
        wanted = self.rationale_model or self.models[0]
        by_name = wanted.model_fields_set == {"name"}
        return next((model for model in self.models if by_name and model.name == wanted.name), wanted)
