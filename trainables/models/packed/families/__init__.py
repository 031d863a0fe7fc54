"""One adapter for each family of encoders that the padding-free step supports."""

from typing import Any

from nlichain.trainables.models.packed.families.bert import Bert, DistilBert, Electra, Roberta, XlmRoberta
from nlichain.trainables.models.packed.families.deberta import Deberta
from nlichain.trainables.models.packed.families.modernbert import ModernBert
from nlichain.trainables.models.packed.forward import Adapter

ADAPTERS: dict[str, type[Adapter]] = {
    "bert": Bert,
    "deberta-v2": Deberta,
    "distilbert": DistilBert,
    "electra": Electra,
    "modernbert": ModernBert,
    "roberta": Roberta,
    "xlm-roberta": XlmRoberta,
}


def is_packable(config: Any, on_gpu: bool = False) -> bool:
    """Return whether the padding-free step supports a model with this config on a CPU, or on a GPU if `on_gpu`."""
    return (
        config.model_type in ADAPTERS
        and (ADAPTERS[config.model_type].on_gpu or not on_gpu)
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and not getattr(config, "is_decoder", False)
    )
