"""DeBERTa-v2 and v3: BERT's layers, whose scores also match each query and each key with the distance between them.

The stock model projects its whole table of distances in every layer. A batch of short pairs reaches a sixth of it.
"""

from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.activations import ACT2FN

from nlichain.trainables.models.packed.families.adapter import Adapter
from nlichain.trainables.models.packed.families.post_norm import Layer
from nlichain.trainables.models.packed.forward import ForwardPass
from nlichain.trainables.models.packed.kernels import linear


class Deberta(Adapter):
    def logits(self, words: Tensor, run: ForwardPass) -> Tensor:
        encoder, first = self.body.encoder, run.batch.first
        hidden = embedded = self._embed(words, run)
        table, rows = self._distances(run.batch.into_groups.groups[0].width)
        for at, stock in enumerate(encoder.layer):
            own = stock.attention.self
            layer = Layer.of(stock, own.query_proj, own.key_proj, own.value_proj)
            attended, mixes = _attend(own, hidden, table, rows, run), at == 0 and encoder.conv is not None
            if stock is encoder.layer[-1] and not mixes:
                hidden, attended = hidden.index_select(0, first), attended.index_select(0, first)
            hidden = layer.after_attention(hidden, attended, run)
            if mixes:
                hidden = _convolve(encoder.conv, embedded, hidden, run)
        hidden = hidden.index_select(0, first) if mixes else hidden  # in a model of one layer
        return self.model.classifier(self.model.dropout(self.model.pooler(hidden[:, None])))

    def _embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        tables = self.body.embeddings
        if tables.position_embeddings is not None:
            words = words + tables.position_embeddings(run.batch.positions)
        if tables.token_type_embeddings is not None:
            words = words + tables.token_type_embeddings(run.batch.types)
        if tables.embed_proj is not None:
            words = tables.embed_proj(words)
        return run.drop(tables.LayerNorm(words), tables.dropout.p)

    def _distances(self, width: int) -> tuple[Tensor | None, Tensor]:
        """The part of the table that pairs of this width reach, and the row in it of each distance."""
        encoder = self.body.encoder
        if not encoder.relative_attention:
            return None, torch.empty(0)
        rows = _rows(width, encoder.position_buckets, encoder.max_relative_positions)
        table = encoder.rel_embeddings.weight[int(rows[0]) : int(rows[-1]) + 1]
        table = encoder.LayerNorm(table) if "layer_norm" in encoder.norm_rel_ebd else table
        return table, (rows - rows[0]).to(table.device)


@lru_cache(1024)
def _rows(width: int, buckets: int, farthest: int) -> Tensor:
    """For a query from `width` tokens before its key to `width` after. Far distances share a row."""
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

    distances, span = torch.arange(-width, width + 1), buckets if buckets > 0 else farthest
    distances = make_log_bucket_position(distances, buckets, farthest).long() if buckets > 0 else distances
    return (distances + span).clamp(0, 2 * span - 1)


def _attend(own: Any, hidden: Tensor, table: Tensor | None, rows: Tensor, run: ForwardPass) -> Tensor:
    parts, kinds = (own.query_proj, own.key_proj, own.value_proj), {"c2p", "p2c"}.intersection(own.pos_att_type)
    if table is None:
        return run.attend(linear(hidden, *parts), own.dropout.p, terms=1 + len(kinds))
    table = run.drop(table, own.pos_dropout.p)
    if own.share_att_key:  # one product for both, so that the weights are read once and get one gradient
        joined, projected = linear(torch.cat([hidden, table]), *parts).split([len(hidden), len(table)])
        found = dict(zip(("p2c", "c2p"), projected.chunk(3, 1), strict=False))
    else:
        joined, names = linear(hidden, *parts), {"c2p": "pos_key_proj", "p2c": "pos_query_proj"}
        found = {kind: linear(table, getattr(own, names[kind])) for kind in kinds}
    # Both are then in the order of the other token's position less that of the token that they are matched with.
    order = {"p2c": rows, "c2p": rows.flip(0)}
    scale = (own.attention_head_size * (1 + len(kinds))) ** -0.5
    by_distance = {
        kind: (found[kind].index_select(0, order[kind]) * scale).view(len(rows), run.heads, -1).transpose(0, 1)
        for kind in sorted(kinds)
    }
    return run.attend(joined, own.dropout.p, partial(_bias, by_distance), 1 + len(kinds))


def _bias(by_distance: dict[str, Tensor], mask: Tensor, query: Tensor, key: Tensor) -> Tensor:
    for kind, table in by_distance.items():
        mask = mask + (_matches(query, table) if kind == "c2p" else _matches(key, table).mT)
    return mask


def _matches(tokens: Tensor, table: Tensor) -> Tensor:
    """[pairs, heads, i, j]: token i times the table's row for j - i.

    Each token meets every distance. Read with rows that are one shorter, the result shifts by one a row: no gather.
    """
    (pairs, heads, width, size), middle = tokens.shape, table.shape[1] // 2
    scores = tokens.transpose(0, 1).reshape(heads, -1, size) @ table[:, middle - width : middle + width].mT
    shifted = scores.view(heads, pairs, -1)[..., width:].unflatten(-1, (width, 2 * width - 1))
    return shifted[..., :width].transpose(0, 1)


def _convolve(own: Any, embedded: Tensor, hidden: Tensor, run: ForwardPass) -> Tensor:
    """v2 adds a convolution over the embeddings to its first layer. Zeros between the pairs keep them apart."""
    gap, positions = own.conv.padding[0], run.batch.positions
    places = torch.arange(len(positions), device=positions.device) + gap * ((positions == 0).cumsum(0) - 1)
    spaced = F.pad(torch.zeros_like(embedded), (0, 0, 0, gap * len(run.batch.first))).index_copy(0, places, embedded)
    mixed = own.conv(spaced.T).T.index_select(0, places)
    return own.LayerNorm(hidden + ACT2FN[own.conv_act](run.drop(mixed, own.dropout.p)))
