"""ModernBERT: norms before each part, rotated queries and keys, a gated feed-forward layer, and local attention."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from nlichain.trainables.models.packed.families.adapter import Adapter
from nlichain.trainables.models.packed.forward import ForwardPass
from nlichain.trainables.models.packed.kernels import linear


class ModernBert(Adapter):
    def logits(self, words: Tensor, run: ForwardPass) -> Tensor:
        body, config, batch = self.body, self.model.config, run.batch
        hidden = run.drop(body.embeddings.norm(words), body.embeddings.drop.p)
        turns = {kind: self._turn(hidden, batch.positions, kind) for kind in set(config.layer_types)}
        local, pools_first = partial(_within, config.sliding_window), config.classifier_pooling == "cls"
        for layer in body.layers:
            own, mlp = layer.attn, layer.mlp
            joined = _Rotate.apply(linear(layer.attn_norm(hidden), own.Wqkv), *turns[layer.attention_type])
            attended = run.attend(joined, own.attention_dropout, local if own.sliding_window else None)
            if pools_first and layer is body.layers[-1]:
                hidden, attended = hidden.index_select(0, batch.first), attended.index_select(0, batch.first)
            hidden = run.drop(linear(attended, own.Wo), getattr(own.out_drop, "p", 0.0), hidden)
            opened, gate = linear(layer.mlp_norm(hidden), mlp.Wi).chunk(2, -1)
            hidden = hidden + linear(run.drop(mlp.act(opened.contiguous()) * gate, mlp.drop.p), mlp.Wo)
        hidden = body.final_norm(hidden)
        if not pools_first:
            real = (batch.into_pairs.groups[0].mask == 0).view(len(batch.first), -1, 1)
            hidden = (batch.into_pairs.pad(hidden).view(*real.shape[:2], -1) * real).sum(1) / real.sum(1)
        return self.model.classifier(self.model.drop(self.model.head(hidden)))

    def _turn(self, hidden: Tensor, positions: Tensor, kind: str) -> tuple[Tensor, Tensor]:
        """Each token's cosines and sines, [tokens, 1, size]. The sines bear the sign of the half that they go to."""
        cosines, sines = (each[0, :, None] for each in self.body.rotary_emb(hidden, positions[None], kind))
        lower, upper = sines.chunk(2, -1)
        return cosines, torch.cat([-lower, upper], -1)


def _rotated(joined: Tensor, cosines: Tensor, sines: Tensor, sign: int) -> Tensor:
    """In place. Values, which are the last third of a row, stay as they are."""
    turned = joined[:, : joined.shape[1] // 3 * 2].unflatten(1, (-1, cosines.shape[-1]))
    swapped = turned.unflatten(2, (2, -1)).flip(2).flatten(2)
    turned.mul_(cosines.to(joined.dtype)).addcmul_(swapped, sines.to(joined.dtype), value=sign)
    return joined


class _Rotate(torch.autograd.Function):
    """A rotation's gradient is the rotation back, so nothing is kept for it and nothing is split or joined."""

    @staticmethod
    def forward(ctx: Any, joined: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        ctx.cosines, ctx.sines = cosines, sines
        ctx.mark_dirty(joined)
        return _rotated(joined, cosines, sines, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _rotated(gradients[0].clone(), ctx.cosines, ctx.sines, -1), None, None


def _within(window: int, mask: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """Far keys get the lowest finite score, so that padding with no token in reach still has a softmax."""
    if mask.shape[-1] <= window + 1:
        return mask
    places = torch.arange(mask.shape[-1], device=mask.device)
    return mask.masked_fill((places[:, None] - places).abs() > window, torch.finfo(mask.dtype).min / 2)
