"""Adapt ModernBERT to the padding-free step.

ModernBERT has pre-norm layers, rotary position embeddings, a gated feed-forward layer, and sliding-window attention.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from nlichain.trainables.models.packed.forward import Adapter, ForwardPass
from nlichain.trainables.models.packed.kernels import linear


class ModernBert(Adapter):
    @property
    def fits_cuda_graphs(self) -> bool:
        # Other kinds of rotary embedding can read the batch's largest position back from the GPU.
        return set(self.body.rotary_emb.rope_type.values()) == {"default"}

    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        return run.drop(self.body.embeddings.norm(words), self.body.embeddings.drop.p)

    def below(self, hidden: Tensor, run: ForwardPass, layer: int) -> Tensor:
        return self._through(self.body.layers[:layer], hidden, run)

    def above(self, hidden: Tensor, run: ForwardPass, layer: int) -> Tensor:
        batch = run.batch
        hidden = self.body.final_norm(self._through(self.body.layers[layer:], hidden, run))
        if self.model.config.classifier_pooling != "cls":
            is_token = (batch.into_pairs.groups[0].mask == 0).view(len(batch.first), -1, 1)
            hidden = (batch.into_pairs.pad(hidden).view(*is_token.shape[:2], -1) * is_token).sum(1) / is_token.sum(1)
        return self.model.classifier(self.model.drop(self.model.head(hidden)))

    def _through(self, layers: Any, hidden: Tensor, run: ForwardPass) -> Tensor:
        """Apply these layers. If the head reads only each pair's first token, the last layer returns only that."""
        config = self.model.config
        batch = run.batch
        rotations = {kind: self._rotation(hidden, batch.positions, kind) for kind in set(config.layer_types)}
        window_bias = partial(_mask_outside_window, config.sliding_window)
        pools_first = config.classifier_pooling == "cls"
        for layer in layers:
            qkv = _Rotate.apply(linear(layer.attn_norm(hidden), layer.attn.Wqkv), *rotations[layer.attention_type])
            attended = run.attend(qkv, layer.attn.attention_dropout, window_bias if layer.attn.sliding_window else None)
            if pools_first and layer is self.body.layers[-1]:
                hidden = hidden.index_select(0, batch.first)
                attended = attended.index_select(0, batch.first)
            hidden = run.drop(linear(attended, layer.attn.Wo), getattr(layer.attn.out_drop, "p", 0.0), hidden)
            inputs, gate = linear(layer.mlp_norm(hidden), layer.mlp.Wi).chunk(2, -1)
            gated = layer.mlp.act(inputs.contiguous()) * gate
            hidden = hidden + linear(run.drop(gated, layer.mlp.drop.p), layer.mlp.Wo)
        return hidden

    def _rotation(self, hidden: Tensor, positions: Tensor, layer_type: str) -> tuple[Tensor, Tensor]:
        """Return the cosines and sines of each token's rotary position embedding, both [tokens, 1, head size].

        The first half of the sines is negated here, so that `_rotate_in_place` only has to swap a vector's halves.
        """
        cosines, sines = (table[0, :, None] for table in self.body.rotary_emb(hidden, positions[None], layer_type))
        lower, upper = sines.chunk(2, -1)
        return cosines, torch.cat([-lower, upper], -1)


def _rotate_in_place(qkv: Tensor, cosines: Tensor, sines: Tensor, sign: int) -> Tensor:
    """Apply the rotary position embedding to the queries and keys in `qkv`, or its inverse if `sign` is -1.

    The values, which are the last third of each row, do not change.
    """
    queries_and_keys = qkv[:, : qkv.shape[1] // 3 * 2].unflatten(1, (-1, cosines.shape[-1]))
    swapped = queries_and_keys.unflatten(2, (2, -1)).flip(2).flatten(2)
    queries_and_keys.mul_(cosines.to(qkv.dtype)).addcmul_(swapped, sines.to(qkv.dtype), value=sign)
    return qkv


class _Rotate(torch.autograd.Function):
    """An in-place rotary position embedding whose backward pass applies the inverse rotation to the gradient.

    It therefore saves no activations, and never splits or concatenates queries, keys and values.
    """

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        ctx.rotation = (cosines, sines)
        ctx.mark_dirty(qkv)
        return _rotate_in_place(qkv, cosines, sines, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        cosines, sines = ctx.rotation
        return _rotate_in_place(gradients[0].clone(), cosines, sines, -1), None, None


def _mask_outside_window(window: int, mask: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """Extend an attention mask to hide the keys that are more than `window` tokens away from the query.

    They get a very low but finite score. With minus infinity, softmax would give NaN for a padding position that has no
    real token in its window.
    """
    if mask.shape[-1] <= window + 1:
        return mask
    positions = torch.arange(mask.shape[-1], device=mask.device)
    return mask.masked_fill((positions[:, None] - positions).abs() > window, torch.finfo(mask.dtype).min / 2)
