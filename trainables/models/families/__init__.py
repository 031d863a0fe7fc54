"""The encoder families that the packed step covers: one adapter each."""

from typing import Any

from nlichain.trainables.models.families.adapter import Adapter
from nlichain.trainables.models.families.bert import Bert
from nlichain.trainables.models.families.distilbert import DistilBert
from nlichain.trainables.models.families.electra import Electra
from nlichain.trainables.models.families.roberta import Roberta

ADAPTERS: dict[str, type[Adapter]] = {"bert": Bert, "roberta": Roberta, "distilbert": DistilBert, "electra": Electra}


def is_packable(config: Any) -> bool:
    return (
        config.model_type in ADAPTERS
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and not getattr(config, "is_decoder", False)
    )
