"""The peer: the paper's RETAIN with `ua` attention in PyTorch, on uajax's parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_INNER_DROPOUT = 0.2


def _cell(
    gates: Tensor, h: Tensor, c: Tensor, keep: Tensor, kernel: Tensor
) -> tuple[Tensor, Tensor]:
    """One step of both LSTMs, along the first axis."""
    i, f, g, o = torch.baddbmm(gates, h * keep, kernel).chunk(4, dim=-1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c


def _attend(v: Tensor, alpha: Tensor, beta: Tensor, epsilon: Tensor) -> Tensor:
    """The context, from the means and raw scales of both scores."""
    mu, raw = beta.chunk(2, dim=-1)
    gate = torch.tanh(mu + functional.softplus(raw) * epsilon[..., 1:])
    scores = alpha[..., :1] + functional.softplus(alpha[..., 1:]) * epsilon[..., :1]
    return (torch.softmax(scores, dim=0) * gate * v).sum(dim=0)


class TorchRetain(nn.Module):
    """Samples are folded into the batch, both LSTMs step as one batched product, and all that is
    not recurrent is done for every step at once.

    PyTorch's fused LSTM cannot drop out its state, which the model does. `fused` uses it anyway,
    so it is exact only without dropout. `compiled` compiles the step and the attention.
    """

    def __init__(
        self,
        params: Mapping[str, Any],
        *,
        dropout: float,
        fused: bool = False,
        compiled: bool = False,
    ) -> None:
        super().__init__()
        p = {name: torch.tensor(np.array(value)) for name, value in params.items()}
        size = p["embed"].shape[-1]
        kernels = torch.stack([p["lstm_alpha"], p["lstm_beta"]])
        biases = torch.stack([p["lstm_alpha_bias"], p["lstm_beta_bias"]])
        self.rate, self.noise_scale, self.fused = dropout, 1.0, fused
        self.embed = nn.Parameter(p["embed"][:, 0].clone())
        self.readout, self.bias = nn.Parameter(p["readout"]), nn.Parameter(p["bias"])
        self.alpha, self.beta = _head(p, slice(1)), _head(p, slice(1, None))
        if fused:
            self.lstms = nn.ModuleList(map(_lstm, kernels[:, :size], kernels[:, size:], biases))
        else:
            self.input_kernel = nn.Parameter(kernels[:, :size].clone())
            self.state_kernel = nn.Parameter(kernels[:, size:].clone())
            self.gate_bias = nn.Parameter(biases[:, None])
        parts: list[Any] = [_cell, _attend]
        # `fullgraph` raises at the limit of recompilations, where PyTorch would go on uncompiled.
        options: dict[str, Any] = {"dynamic": False, "fullgraph": True, "recompile_limit": 32}
        self.cell, self.attend = (torch.compile(f, **options) if compiled else f for f in parts)

    def forward(self, x: Tensor, samples: int) -> Tensor:
        """Logits [S, N] from x [N, T, F]."""
        v = (x.flip(1).transpose(0, 1) @ self.embed).repeat(1, samples, 1)
        steps, rows, size = v.shape
        hidden, inner = self.alpha.in_features, _INNER_DROPOUT * self.rate

        def keep(width: int, rate: float) -> Tensor:
            return functional.dropout(v.new_ones(2, rows, width), rate)

        inputs, keep_output = v * keep(size, inner)[:, None], keep(hidden, self.rate)
        if self.fused:
            states = [lstm(own)[0] for lstm, own in zip(self.lstms, inputs, strict=True)]
        else:
            gates = torch.baddbmm(self.gate_bias, inputs.flatten(1, 2), self.input_kernel)
            h = c = v.new_zeros(2, rows, hidden)
            keep_state, seen = keep(hidden, inner), []
            for own in gates.unflatten(1, (steps, rows)).unbind(1):
                h, c = self.cell(own, h, c, keep_state, self.state_kernel)
                seen.append(h)
            states = list(torch.stack(seen, dim=1))
        epsilon = v.new_empty(steps, rows, 1 + size).normal_(0, self.noise_scale)
        alpha, beta = self.alpha(states[0] * keep_output[0]), self.beta(states[1] * keep_output[1])
        return (self.attend(v, alpha, beta, epsilon) @ self.readout + self.bias).view(samples, -1)

    def loss(self, x: Tensor, y: Tensor, samples: int, penalty: float) -> Tensor:
        """The negative ELBO; `penalty` is λ / N."""
        logits = self(x, samples)
        weights = [p for name, p in self.named_parameters() if "bias" not in name]
        norm = torch.stack([p.square().sum() for p in weights]).sum()
        return functional.binary_cross_entropy_with_logits(logits, y.expand_as(logits)) + (
            penalty * norm
        )


def _head(p: Mapping[str, Tensor], columns: slice) -> nn.Linear:
    """μ and σ of these scores as one layer."""
    kernel = torch.cat([p["mu"][:, columns], p["sigma"][:, columns]], dim=1)
    layer = nn.Linear(*kernel.shape)
    layer.weight.data = kernel.T.contiguous()
    layer.bias.data = torch.cat([p["mu_bias"][columns], p["sigma_bias"][columns]])
    return layer


def _lstm(input_kernel: Tensor, state_kernel: Tensor, bias: Tensor) -> nn.LSTM:
    lstm = nn.LSTM(len(input_kernel), len(state_kernel))
    weights = {"weight_ih_l0": input_kernel.T, "weight_hh_l0": state_kernel.T, "bias_ih_l0": bias}
    lstm.load_state_dict({**weights, "bias_hh_l0": torch.zeros_like(bias)})
    return lstm
