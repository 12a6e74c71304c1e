"""The peer: `EventAttention` with `ua` attention and one binary label in PyTorch."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import uajax
from uajax.models.context import HEADS, SIGMA_PER_DOUBT
from uajax.ops.readout import STRIDE
from uajax.types import TIME_STEPS

# The model's private constants. `check_same_model` fails if they drift apart.
_WIDTH, _SIGNED, _SPEED, _START, _USUAL_SIZE, _MOST = 16, 7, 6.0, -3.5, 0.7, 7.0
_HEAD_PRIOR, _TAIL, _DISCOUNT, _MILDER, _EMPTY = (1.5, 5.0, 10.0), 1.2, 16.0, 0.125, 0.5
_FADING, _STATIC_GAIN = 3.0, 2.0
_NEGLIGIBLE = -50.0  # a score this far below the top; `exp` is several times slower on underflow


class Cases(NamedTuple):
    """M measurements of N cases, unpadded and sorted by case, variable and time.

    The damaged copy has the same entries with other cues.
    """

    row: Tensor
    variable: Tensor
    time: Tensor
    score: Tensor
    cues: Tensor
    listed: Tensor
    damaged: Tensor
    faulty: Tensor
    static: Tensor
    y: Tensor

    @classmethod
    def of(cls, batch: uajax.Batch, rows: np.ndarray, device: str) -> "Cases":
        """These `rows` of a batch that has its damaged copy."""
        whole: Any = batch
        intact, damaged = whole.x.measurements[rows], whole.damaged[rows]
        own, places, twins = intact.columns, intact.places(), damaged.places()
        listed = (
            np.repeat(np.arange(len(rows)), intact.count),
            own.variable[places].astype(np.int64),
            *(column[places] for column in (own.time, own.score, own.cues, own.listed)),
            damaged.columns.cues[twins],
            damaged.columns.faulty[twins].astype(np.float32),
        )
        columns = [torch.tensor(column, device=device) for column in listed]
        for column in columns:  # so that one compiled program serves lists of any length
            torch._dynamo.mark_dynamic(column, 0)
        rest = (whole.static[rows].reshape(len(rows), -1), whole.y[rows])
        return cls(*columns, *(torch.tensor(part, device=device) for part in rest))


def _collect(x: Tensor, weights: Tensor, segment: Tensor, offsets: Tensor) -> Tensor:
    """[K, G, W]: Σ_{i ∈ g} weights[k, i] x[i], which never stores the terms."""
    entries = torch.arange(len(segment), device=x.device)
    options: dict[str, Any] = {"mode": "sum", "include_last_offset": True}
    return torch.stack(
        [
            functional.embedding_bag(entries, x, offsets, per_sample_weights=own, **options)
            for own in weights
        ]
    )


def _spread(table: Tensor, weights: Tensor, segment: Tensor, offsets: Tensor) -> Tensor:
    """[M, W]: Σ_k weights[k, i] table[k, g_i], the transpose of `_collect`."""
    if len(table) == 1:  # a plain look-up, which is given weights of one
        return table[0].index_select(0, segment)
    places = segment[:, None] + table.shape[1] * torch.arange(len(table), device=table.device)
    return functional.embedding_bag(
        places, table.flatten(0, 1), mode="sum", per_sample_weights=weights.T.contiguous()
    )


class _Sparse(torch.autograd.Function):
    """`_collect` or `_spread`, with the other as its gradient. PyTorch's own sorts the list."""

    @staticmethod
    def forward(ctx: Any, collects: bool, x: Tensor, *matrix: Tensor) -> Tensor:
        ctx.collects = collects
        ctx.save_for_backward(*matrix)
        return (_collect if collects else _spread)(x.detach().contiguous(), *matrix)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        transposed = _spread if ctx.collects else _collect
        return None, transposed(gradient.contiguous(), *ctx.saved_tensors), None, None, None


@torch.library.custom_op("uajax_speed::top", mutates_args=())
def _top(z: Tensor, offsets: Tensor) -> Tensor:
    """Each segment's maximum. It is an operator because sparse tensors cannot be compiled."""
    if not z.is_cpu:
        return torch.segment_reduce(z, "max", offsets=offsets, unsafe=True)
    shape, entries = (len(offsets) - 1, len(z)), torch.arange(len(z))
    matrix = torch.sparse_csr_tensor(
        offsets, entries, z.new_ones(len(z)), shape, check_invariants=False
    )
    return torch.sparse.mm(matrix, z, "amax")


@_top.register_fake
def _(z: Tensor, offsets: Tensor) -> Tensor:
    return z.new_empty(len(offsets) - 1, z.shape[1])


class TorchEvents(nn.Module):
    """On uajax's parameters, without dropout, as the model is by default.

    All weight draws share the noise draws, so σ's network runs once and the attention once for each
    noise draw. Sums over segments are sparse products by `embedding_bag`, which were several times
    faster than `index_add_`, `scatter_add_` and `segment_reduce`. `compiled` compiles the loss's
    terms and the prediction, each as one graph.
    """

    def __init__(self, params: Mapping[str, Any], device: str, *, compiled: bool = False) -> None:
        super().__init__()

        def tensor(value: Any) -> Tensor:
            return torch.tensor(np.array(value, np.float32), device=device)

        def trained(value: Any) -> nn.Parameter:
            return nn.Parameter(tensor(value))

        doubt, posterior = params["doubt"], params["posterior"]
        self.kernel, self.shared, self.own = (
            trained(doubt[n]) for n in ("kernel", "shared", "own")
        )
        self.heads, self.bias = trained(params["heads"]), trained(params["bias"])
        self.readout = trained(params["readout"][:, 0])
        self.centre, self.directions = (
            tensor(params["frame"][n]) for n in ("centre", "directions")
        )
        self.basis, self.mean = tensor(posterior["basis"]), tensor(posterior["mean"])
        self.scale = tensor(posterior["scale"][:, 0])
        self.shrink = (1 + tensor(posterior["curvature"][:, 0])).rsqrt() - 1
        self.bias_spread, self.temper = tensor(posterior["bias_spread"]), float(posterior["temper"])
        self.gaps, self.all_gaps = (
            tensor(params["unmeasured"][n][..., 0]) for n in ("own", "overall")
        )
        self.slope, self.shift = tensor(params["line"][:, 0])
        self.starts, self.prior = (
            tensor([(*own, 0) for own in HEADS["learnt"]]),
            tensor(_HEAD_PRIOR),
        )
        self.harshness = tensor([[1] * len(self.starts) + [_MILDER]])
        count = self.directions.shape[1]
        self.left, self.right = torch.triu_indices(count, count, device=device)
        self.pair_scale = torch.where(self.left == self.right, 1, math.sqrt(2))
        # `fullgraph` raises at the limit of recompilations, where PyTorch would go on uncompiled.
        options: dict[str, Any] = {"dynamic": False, "fullgraph": True, "recompile_limit": 32}
        parts: list[Any] = [self._losses, self._moments]
        self.losses, self.moments = (torch.compile(f, **options) if compiled else f for f in parts)

    def weight_draws(self, samples: int) -> tuple[Tensor, Tensor]:
        """What Laplace draws add to the readout [S, W] and the bias [S], in mirrored pairs."""
        epsilon = self.mean.new_empty(-(-samples // 2), 1 + len(self.mean)).normal_()
        step = epsilon[:, 1:].addmm(epsilon[:, 1:] @ self.basis * self.shrink, self.basis.T)
        shift = epsilon[:, 0] * self.bias_spread - step @ (self.scale * self.mean)
        return torch.cat([step, -step])[:samples], torch.cat([shift, -shift])[:samples]

    def loss(
        self,
        part: Cases,
        draws: tuple[Tensor, Tensor],
        hyper: uajax.Hyper,
        num_train: int,
        whole: Cases | None = None,
    ) -> Tensor:
        """The negative ELBO and the fault loss, or this part's share of a `whole` batch's."""
        nll, norm, faults = self.losses(part, draws, self._noise(part, 1, hyper.noise_scale))
        whole = whole or part
        penalty = hyper.penalty / num_train * len(part.y) * norm
        return (nll + penalty) / len(whole.y) + hyper.sigma_weight / len(whole.row) * faults

    def predict(
        self, cases: Cases, draws: tuple[Tensor, Tensor], noise_samples: int, noise_scale: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The probability's mean and spread, and the logit's variance from the unmeasured."""
        with torch.inference_mode():
            return self.moments(cases, draws, self._noise(cases, noise_samples, noise_scale))

    def _noise(self, cases: Cases, noise_samples: int, scale: float) -> Tensor:
        """[R, M]. It is drawn outside the compiled graph, whose generator is slower."""
        noise = cases.score.new_empty(noise_samples, len(cases.row)).normal_(0, scale)
        torch._dynamo.mark_dynamic(noise, 1)
        return noise

    def _losses(self, cases: Cases, draws: tuple[Tensor, Tensor], noise: Tensor) -> Any:
        segments = self._segments(cases)
        logits = self(cases, segments, draws, noise)[0]
        entropy = functional.binary_cross_entropy_with_logits
        nll = entropy(logits, cases.y[:, None, None].expand_as(logits)) * len(cases.y)
        norm = (self.heads.square().sum() + self.readout.square().sum()) * STRIDE**2
        faults = entropy(self._fault_logit(cases.damaged, segments), cases.faulty, reduction="sum")
        return nll, norm / (2 * self.temper), faults

    def _moments(self, cases: Cases, draws: tuple[Tensor, Tensor], noise: Tensor) -> Any:
        logits, presence = self(cases, self._segments(cases), draws, noise)
        probs = logits.flatten(1).sigmoid()
        mean = probs.mean(dim=1)
        design = functional.pad(presence, (1, 0), value=1.0)
        design = functional.pad(design, (0, 1), value=math.log1p(TIME_STEPS))
        logs = (design * self.gaps).sum(dim=2) + (design.mean(dim=1) @ self.all_gaps)[:, None]
        unmeasured = logs.clamp(max=5).exp().sum(dim=1) * self.slope**2
        return mean, (probs - mean[:, None]).square().mean(dim=1).sqrt(), unmeasured

    def _segments(self, cases: Cases) -> tuple[Tensor, Tensor]:
        """Each entry's segment, which is a variable of a case, and where each segment starts."""
        segment = cases.row * len(self.heads) + cases.variable
        numbers = torch.arange(len(cases.y) * len(self.heads) + 1, device=segment.device)
        return segment, torch.searchsorted(segment, numbers)

    def _fault_logit(self, cues: Tensor, segments: tuple[Tensor, Tensor]) -> Tensor:
        kernel, own = _SPEED * self.kernel, _SPEED * (self.shared + self.own)
        offset = own[:, :_WIDTH] - _USUAL_SIZE * kernel[-_SIGNED:].sum(dim=0)
        rows, ones = (len(segments[1]) - 1) // len(own), cues.new_ones(1, len(cues))
        offset, weights, bias = (
            _Sparse.apply(False, table.repeat(1, rows, 1), ones, *segments)
            for table in (offset, own[:, _WIDTH:-1], own[:, -1:] + _START)
        )
        hidden = offset.addmm_(torch.cat([cues, cues[:, :_SIGNED].abs()], dim=1), kernel).relu_()
        return (hidden * weights).sum(dim=1) + bias[:, 0]

    def forward(
        self,
        cases: Cases,
        segments: tuple[Tensor, Tensor],
        draws: tuple[Tensor, Tensor],
        noise: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Logits [N, R, S], and whether, how often and how lately each variable was measured."""
        (segment, offsets), rows, repeats = segments, len(cases.y), len(noise)
        u, t, grid = cases.score, cases.time - 0.5, (rows, len(self.heads))
        with torch.no_grad():
            doubt = functional.softplus(self._fault_logit(cases.cues, segments)).clamp_(max=_MOST)
            pushed = doubt.masked_fill_(cases.listed, 0) * (SIGMA_PER_DOUBT * noise - _DISCOUNT)
        # Noise draws and heads share the last axis. The added head counts the believed readings.
        heads = functional.pad(self.starts + STRIDE * self.heads * self.prior, (0, 0, 0, 1))
        pushes = torch.block_diag(*[self.harshness] * repeats)[:, None].expand(-1, grid[1], -1)
        table = torch.cat([heads.permute(2, 0, 1).repeat(1, 1, repeats), pushes]).repeat(1, rows, 1)
        terms = torch.cat([torch.stack([u, t, t * t]), pushed])
        z = _Sparse.apply(False, table, terms, *segments)
        top = _top(z.detach(), offsets)
        mass = z.sub_(top.index_select(0, segment)).clamp_(min=_NEGLIGIBLE).exp_()
        values = [u, u.abs(), (u - _TAIL).relu_(), (-_TAIL - u).relu_(), torch.ones_like(u)]
        sums = _Sparse.apply(True, mass, torch.stack(values), *segments)

        number = offsets.diff().view(grid).float()
        measured = number.clamp(max=1)
        latest = cases.time[offsets[1:] - 1].view(grid)
        lately = 2 * measured * torch.exp(-_FADING * (1 - latest).relu())
        presence = torch.stack([measured, number.log1p(), lately], dim=2)

        sums, top = sums.view(len(sums), *grid, repeats, -1), top.view(*grid, repeats, -1)
        total = sums[-1] + (1 - measured)[..., None, None]
        trust = torch.sigmoid(top[..., -1] + (total[..., -1] / _EMPTY).log()) * measured[..., None]
        pooled = (sums[:-1] / total)[..., :-1].permute(1, 3, 2, 4, 0).flatten(3)
        usual = self.centre[: pooled[0, 0].numel()]
        pooled = (pooled - usual.view(grid[1], -1)) * trust.mT[..., None]
        rest = torch.cat([presence.flatten(1), _STATIC_GAIN * cases.static], dim=1)
        rest = (rest - self.centre[len(usual) :])[:, None].expand(-1, repeats, -1)
        c = torch.cat([pooled.flatten(2), rest], dim=2).flatten(0, 1)

        p = self.directions.T @ c.T
        pairs = p.index_select(0, self.left) * p.index_select(0, self.right)
        weights = (STRIDE * self.readout + draws[0]) * self.scale
        single, paired = weights.split([c.shape[1], len(pairs)], dim=1)
        logits = (
            (self.bias + draws[1]).addmm(c, single.T).addmm(pairs.T, (paired * self.pair_scale).T)
        )
        return (self.slope * logits + self.shift).view(rows, repeats, -1), presence
