"""torch's layers and operations, lowered, against torch itself."""

import jax
import numpy as np
import pyro
import pytest
import torch
import torch.nn.functional as F
from pyro.nn import PyroModule
from torch import nn

from bnnppl.program.numerics import run_once
from bnnppl.program.pyro import recorder
from bnnppl.program.pyro.expression import evaluate
from tests.program.pyro.programs import assert_likelihood_is_pyros, bayesian, observe

RNG = np.random.default_rng(0)
torch.manual_seed(0)


def written_in_place(a):
    out = torch.zeros(4, 6)
    out[:, 1] = a[:, 0]
    column = out[:, 1]
    out[1:3] += a[:2]
    b = a.clone()
    left, right = b.chunk(2, 1)
    left.tanh_().mul_(right)
    b[b < -0.5] = 2.0
    torch.add(b, out, out=out)
    return out * column[:, None] + left.sum()


def partly_without_gradient(a):
    with torch.no_grad():
        frozen = a.sin()
    return frozen * a + a.detach() * a + a.data**2


ACTIVATIONS = (
    "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU ReLU ReLU6 SELU SiLU "
    "Sigmoid Softplus Softshrink Softsign Tanh Tanhshrink"
)
ON_MATRICES = {
    **{name: getattr(nn, name)() for name in ACTIVATIONS.split()},
    "tanh GELU": nn.GELU("tanh"),
    "sharp softplus": nn.Softplus(2, 1),
    "in place": nn.Sequential(nn.Linear(6, 6), nn.ReLU(inplace=True), nn.Linear(6, 6), nn.SiLU(inplace=True)),
    "softmax": lambda a: a.softmax(0) + a.log_softmax(-1),
    "norms": lambda a: F.layer_norm(a, (6,)) + F.rms_norm(a, (6,)) + F.normalize(a) + a.norm(p=1),
    "reductions": lambda a: a.sum(0) + a.mean(1, True) + a.var(0) + a.std() + a.amax(0) + a.prod(0) + a.logsumexp(0),
    "extremes": lambda a: a.max(1)[0] + a.min() + a.argmax(1) + a.topk(2)[0][:, 1] + a.sort(0)[0][:, 0],
    "running": lambda a: a.cumsum(1) + a.cumprod(0),
    "arithmetic": lambda a: (
        (2 - a) ** 2 / (1 + a.abs()) ** 0.5 + 2**a + a.clamp(-0.5, 0.5) + torch.lerp(a, a.exp(), 0.3)
    ),
    "special": lambda a: (
        a.erf() + a.exp().lgamma() + a.sigmoid().logit() + torch.atan2(a, a.cos()) + a.detach() // 0.7 + a % 0.3
    ),
    "selection": lambda a: (
        torch.where(a > 0, a, -2 * a).masked_fill((a > 1) & (a != 2), 0.5) + torch.maximum(a, a.flip(0))
    ),
    "products": lambda a: (
        torch.einsum("ij,kj->ik", a, a) + torch.addmm(a[:, :4], a, a.T, beta=2, alpha=3) + a[0] @ a[1]
    ),
    "rearranging": lambda a: torch.cat([a[:, ::2], a.roll(1, 1)[:, -3:]], 1) + torch.stack(a.unbind(1)).T.tril(),
    "tiling": lambda a: a[:2, :3].repeat(2, 2) + a[:, :2].repeat_interleave(3, 1) + a.split([1, 5], 1)[0].expand(-1, 6),
    "indexing": lambda a: a[[2, 0], 1:3].sum() + a.gather(1, a.argsort(1)[:3]) + a.index_select(0, torch.tensor([3])),
    "one-hot": lambda a: F.one_hot(a.argmax(1), 6) * a,
    "padding": lambda a: F.pad(a, (1, -1, 0, 0), value=2.0) + F.pad(a, (2, 1), "reflect")[:, :6],
    "algebra": lambda a: torch.linalg.solve_triangular(
        torch.linalg.cholesky(a @ a.T + torch.eye(4)), torch.diag_embed(a.diagonal()), upper=False
    ),
    "writes": written_in_place,
    "no gradient": partly_without_gradient,
}
ON_IMAGES = {
    "conv": nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=1, dilation=(1, 2), groups=2),
    "same conv": nn.Conv2d(4, 2, 3, padding="same", padding_mode="circular", bias=False),
    "transposed conv": nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
    "1d": nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 5, stride=2), nn.MaxPool1d(2), nn.AvgPool1d(3, 1, 1)),
    "max pool": nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "average pool": nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "uncounted padding": nn.AvgPool2d(2, padding=1, count_include_pad=False),
    "adaptive pools": nn.Sequential(nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveMaxPool2d(2), nn.AdaptiveAvgPool2d(1)),
    "upsampling": nn.Upsample(scale_factor=2),
    "group norm": nn.GroupNorm(2, 4),
    "instance norm": nn.InstanceNorm2d(4, affine=True),
    "fixed batch norm": nn.Sequential(nn.BatchNorm2d(4), nn.Dropout2d()).eval(),
}


def last_state(layer):
    def apply(a):
        outputs, state = layer(a)
        return outputs.sum() + torch.cat([part.flatten() for part in jax.tree.leaves(state)])

    return apply


GRU_CELL, LSTM_CELL = nn.GRUCell(6, 3), nn.LSTMCell(3, 2)
ON_SEQUENCES = {
    "LSTM": last_state(nn.LSTM(6, 3, 2, batch_first=True, bidirectional=True, proj_size=2)),
    "GRU": last_state(nn.GRU(6, 3, bias=False)),
    "RNN": last_state(nn.RNN(6, 3, nonlinearity="relu")),
    "cells": lambda a: LSTM_CELL(GRU_CELL(a[:, 1], GRU_CELL(a[:, 0])))[0],
    "causal attention": lambda a: F.scaled_dot_product_attention(a, a.sin(), a.cos(), is_causal=True),
    "transformer": nn.TransformerEncoderLayer(6, 2, 8, batch_first=True).eval(),
}


def lowered(function, example):
    tape = recorder.Recorder()
    given = tape.bind(example)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), tape.recording():
        result = function(example)
    node = tape.node(result)
    return lambda a: evaluate(node, {given: a})


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("cases", "shape"), [(ON_MATRICES, (4, 6)), (ON_IMAGES, (2, 4, 7, 6)), (ON_SEQUENCES, (2, 5, 6))]
)
def test_values_and_gradients_are_torchs_on_other_inputs(cases, shape):
    example, fresh = (2 * RNG.normal(size=(2, *shape))).astype(np.float32)
    functions = {name: lowered(function, torch.tensor(example)) for name, function in cases.items()}

    def both(a):
        return {name: (f(a), jax.grad(lambda a, f=f: jax.numpy.sin(f(a)).sum())(a)) for name, f in functions.items()}

    for name, (value, gradient) in run_once(both, fresh).items():
        given = torch.tensor(fresh, requires_grad=True)
        expected = cases[name](given) if name != "writes" else written_in_place(given.detach())
        np.testing.assert_allclose(value, expected.detach(), rtol=2e-4, atol=2e-5, err_msg=name)
        if expected.requires_grad:
            (slope,) = torch.autograd.grad(expected.sin().sum(), given)
            np.testing.assert_allclose(gradient, slope, atol=1e-3 * slope.abs().max().item(), err_msg=name)


class Text(PyroModule):
    def __init__(self):
        super().__init__()
        self.embed = bayesian(nn.Embedding(9, 4, padding_idx=0))
        self.attend = bayesian(nn.MultiheadAttention(4, 2, batch_first=True))
        self.norm = bayesian(nn.LayerNorm(4))
        self.recur = bayesian(nn.GRU(4, 3, batch_first=True))
        self.head = bayesian(nn.Linear(5, 1))

    def forward(self, x, y=None):
        h = self.embed(x["tokens"])
        h = self.norm(h + self.attend(h, h, h, key_padding_mask=x["tokens"] == 0)[0])
        observe(self.head(torch.cat([self.recur(h)[0][:, -1], x["extra"]], 1)).squeeze(-1), y)


def test_a_bayesian_sequence_model_has_pyros_likelihood_and_its_layers():
    tokens = RNG.integers(1, 9, (30, 5)) * (np.arange(5) < RNG.integers(2, 6, (30, 1)))
    x = {"tokens": tokens, "extra": RNG.normal(size=(30, 2))}
    program = assert_likelihood_is_pyros(Text(), x, RNG.normal(size=30))
    assert program.model.coupling is None
    found = {min(layer.sites): (layer.repeated, layer.replaceable) for layer in program.layers}
    assert found["recur.weight_hh_l0"] == (True, False)
    assert found["attend.out_proj.weight"] == (True, True)
    assert found["head.weight"] == (False, True)


def test_large_data_is_recorded_by_shape_alone(monkeypatch):
    net = bayesian(nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3)))
    skipped = []

    def model(x, y=None):
        logits = net(x)
        with pyro.plate("rows", len(x)):
            pyro.sample("y", pyro.distributions.Categorical(logits=logits), obs=y)

    unfilled = recorder._unfilled_result
    monkeypatch.setattr(recorder, "LARGE", 3000)
    monkeypatch.setattr(recorder, "_unfilled_result", lambda *call: skipped.append(call[0]) or unfilled(*call))
    program = assert_likelihood_is_pyros(model, RNG.normal(size=(100, 1, 6, 6)), RNG.integers(3, size=100))
    assert torch.ops.aten.convolution.default in skipped
    assert [(layer.kind, layer.shape, set(layer.bias_sites)) for layer in program.layers] == [
        ("conv", (3, 3, 1, 2), {"0.bias"}),
        ("dense", (8, 3), {"4.bias"}),
    ]
