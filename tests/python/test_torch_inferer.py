"""The drop-in for MONAI's SlidingWindowInferer, against MONAI's own."""

import warnings

import pytest

from torch_support import THIRD_PARTY_WARNINGS, nn, noise, randomized, torch

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    monai = pytest.importorskip("monai")
    from tilewright.scan.monai import SlidingWindowInferer

pytestmark = [THIRD_PARTY_WARNINGS, pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")]


def unet(axes=3):
    return randomized(monai.networks.nets.UNet(axes, 2, 4, (4, 8), (2,), num_res_units=1)).eval()


def assert_close(ours, theirs):
    assert type(ours) is type(theirs)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 2, 21, 17, 30), {"roi_size": (8, 12, 16)}),
        ((2, 2, 9, 30, 17), {"roi_size": 8, "sw_batch_size": 4, "overlap": (0, 0.5, 0.6), "mode": "gaussian"}),
        ((1, 2, 5, 9, 12), {"roi_size": (8, 12, -1), "cval": 3.0, "progress": True}),
        ((2, 2, 7, 9, 20), {"roi_size": (8, 12, 8), "padding_mode": "reflect", "buffer_steps": 1}),
        ((3, 2, 40, 13), {"roi_size": (16, 16), "mode": "gaussian", "sigma_scale": 0.3, "cache_roi_weight_map": True}),
    ],
)
@torch.inference_mode()
def test_scores_and_labels(shape, options, monkeypatch):
    network, x = unet(len(shape) - 2), monai.data.MetaTensor(noise(*shape), meta={"name": "kept"})
    expected = monai.inferers.SlidingWindowInferer(**options)(x, network)
    monkeypatch.setattr(monai.inferers.SlidingWindowInferer, "__call__", None)
    inferer = SlidingWindowInferer(**options)
    scores, labels = inferer(x, network), inferer.labels(x, network)
    assert_close(scores, expected)
    assert scores.meta["name"] == labels.meta["name"] == "kept"
    assert labels.dtype == torch.uint8
    assert torch.equal(labels.long(), scores.argmax(1, keepdim=True))


def test_the_network_is_left_alone_and_its_changes_are_seen():
    network, x, inferer = unet(), noise(1, 2, 12, 12, 12), SlidingWindowInferer(8)
    with torch.no_grad():
        for seed in (1, 2):
            randomized(network, seed)
            assert_close(inferer(x, network), monai.inferers.SlidingWindowInferer(8)(x, network))
    assert all(parameter.requires_grad for parameter in network.parameters())
    assert not any("forward" in vars(module) for module in network.modules())


class Odd(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.conv, self.finish = nn.Conv3d(2, 3, 1), finish

    def forward(self, x, *others):
        return self.finish(self.conv(x), *others)


@pytest.mark.parametrize(
    ("network", "others"),
    [
        (Odd(lambda y: {"a": y, "b": y * 2}).eval(), ()),
        (Odd(lambda y: y[..., ::2]).eval(), ()),
        (Odd(torch.mul).eval(), (3,)),
        (Odd(nn.BatchNorm3d(3)), ()),
        (Odd(nn.BatchNorm3d(3, track_running_stats=False)).eval(), ()),
        (torch.sin, ()),
    ],
)
@torch.no_grad()
def test_other_calls_go_to_monai(network, others):
    x = noise(1, 2, 12, 12, 12)
    expected = monai.inferers.SlidingWindowInferer(8, 3)(x, network, *others)
    assert_close(SlidingWindowInferer(8, 3)(x, network, *others), expected)


def test_gradients_flow():
    network = unet()
    SlidingWindowInferer(8)(noise(1, 2, 12, 8, 8), network).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
