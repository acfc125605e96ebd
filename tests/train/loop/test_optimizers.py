"""Each optimizer against its published update, written out with Keras's constants."""

import numpy as np
import pytest
import torch

from sentinode.train.loop.muon import Muon
from sentinode.train.loop.optimizers import OPTIMIZERS

EPS, B1, B2, LR = 1e-7, 0.9, 0.999, 0.01


def nadam_momentum(t):
    return B1 * (1 - 0.5 * 0.96 ** (0.004 * t))


def expected(name, w, gradients, decay):
    m = v = u = total = velocity = mean_square = 0
    for t, g in enumerate(gradients, 1):
        g = g if name == "adamw" else g + decay * w
        m, v, u = B1 * m + (1 - B1) * g, B2 * v + (1 - B2) * g**2, np.maximum(B2 * u, np.abs(g) + EPS)
        total, mean_square, velocity = total + g**2, 0.9 * mean_square + 0.1 * g**2, 0.9 * velocity - LR * g
        root = np.sqrt(v / (1 - B2**t)) + EPS
        product = np.prod([nadam_momentum(step) for step in range(1, t + 1)])
        ahead = nadam_momentum(t + 1)
        w = (
            w
            + {
                "sgd": -LR * g,
                "momentum": velocity,
                "nag": 0.9 * velocity - LR * g,
                "adagrad": -LR * g / (np.sqrt(total) + EPS),
                "rmsprop": -LR * g / (np.sqrt(mean_square) + EPS),
                "adam": -LR * m / (1 - B1**t) / root,
                "adamax": -LR * m / (1 - B1**t) / u,
                "nadam": -LR * ((1 - nadam_momentum(t)) * g / (1 - product) + ahead * m / (1 - product * ahead)) / root,
                "adamw": -LR * (decay * w + m / (1 - B1**t) / (root - EPS + 1e-8)),
            }[name]
        )
    return w


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("decay", [0, 0.05])
@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "muon"])
def test_update_equation(name, decay, device):
    rng = np.random.default_rng(0)
    # The smallest gradients are there to show a wrong epsilon.
    start, gradients = rng.normal(size=6), rng.normal(size=(20, 6)) * 10.0 ** -np.array([0, 1, 3, 6, 7, 8])
    weight = torch.tensor(start, dtype=torch.float32, device=device, requires_grad=True)
    optimizer = OPTIMIZERS[name].build([weight], LR, decay, torch.device(device))
    for gradient in gradients:
        weight.grad = torch.tensor(gradient, dtype=torch.float32, device=device)
        optimizer.step()
    np.testing.assert_allclose(weight.detach().cpu(), expected(name, start, gradients, decay), atol=1e-5)


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (48, 3, 2, 2)])
def test_muon_moves_filters_as_pytorchs_moves_matrices_and_the_rest_as_adam(shape):
    torch.manual_seed(0)
    ours = [torch.zeros(size, requires_grad=True) for size in (shape, (5,))]
    theirs = [torch.zeros_like(each, requires_grad=True) for each in (ours[0].flatten(1), ours[1])]
    optimizers = [
        OPTIMIZERS["muon"].build(ours, LR, 2.0, torch.device("cpu")),
        torch.optim.Muon(theirs[:1], LR, weight_decay=2.0, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(theirs[1:], LR, betas=(0.9, 0.99)),
    ]
    for _ in range(10):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn(one.shape)
            other.grad = one.grad.view(other.shape).clone()
        for optimizer in optimizers:
            optimizer.step()
    # PyTorch orthogonalises in bfloat16.
    assert (ours[0].flatten(1) - theirs[0]).norm() < 0.02 * theirs[0].norm()
    torch.testing.assert_close(ours[1], theirs[1])


def after_muon_steps(lr, device="cpu"):
    torch.manual_seed(0)
    parameters = [torch.randn(size).to(device).requires_grad_() for size in ((8, 4, 3, 3), (5,))]
    optimizer = Muon(parameters, lr, 2.0)
    for _ in range(5):
        for parameter in parameters:
            parameter.grad = torch.randn(parameter.shape).to(device)
        optimizer.step()
    return parameters, optimizer


def test_muon_in_the_form_that_a_cuda_graph_captures_takes_the_same_steps():
    torch.testing.assert_close(after_muon_steps(torch.tensor(LR))[0], after_muon_steps(LR)[0])
    # Reading a meta tensor's value raises, as reading a GPU's does during a capture.
    parameters, optimizer = after_muon_steps(torch.tensor(LR, device="meta"), "meta")
    assert optimizer.state[parameters[0]]["steps"].is_meta
