"""Swin blocks in exported and compiled graphs, against the model that they came from."""

import copy

import pytest

import tilewright as tw
from torch_support import THIRD_PARTY_WARNINGS, details, error, noise, randomized, timm_block, torch, transformers_model

from tilewright.torch._swin_graph import GraphBlock  # isort: skip

pytestmark = THIRD_PARTY_WARNINGS


def monai_stage():
    swin = pytest.importorskip("monai.networks.nets.swin_unetr")
    return swin.BasicLayer(12, 2, 3, (3, 3, 3), [0, 0], qkv_bias=True), noise(1, 12, 7, 2, 8)


def torchvision_blocks():
    swin = pytest.importorskip("torchvision.models.swin_transformer")
    return torch.nn.Sequential(*(swin.SwinTransformerBlock(24, 3, [4, 4], [s, s]) for s in (0, 2))), noise(2, 9, 7, 24)


def timm_blocks():
    return torch.nn.Sequential(*(timm_block((9, 7), shift_size=shift) for shift in (0, 2))), noise(2, 9, 7, 24)


class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers_model()

    def forward(self, x):
        return self.model(x).logits


def transformers_whole():
    model = Logits()
    return model, noise(1, 3, *[model.model.config.image_size] * 2)


@pytest.fixture
def computed(monkeypatch):
    """The name of a block, for each time that the operator ran it."""
    names, compute = [], GraphBlock._compute
    monkeypatch.setattr(GraphBlock, "_compute", lambda self, *args: names.append(self.name) or compute(self, *args))
    return names


@pytest.mark.parametrize("way", ["exported", "compiled"])
@pytest.mark.parametrize("make", [monai_stage, torchvision_blocks, timm_blocks, transformers_whole])
@torch.no_grad()
def test_blocks_run_on_the_operator(make, way, computed):
    model, x = make()
    model = randomized(model).eval()
    torch.compiler.reset()
    if way == "exported":
        fast = tw.torch.optimize(torch.export.export(model, (x,)))
    else:
        fast = torch.compile(model, backend=tw.torch.backend)
    fast(x)
    computed.clear()
    got, expected = fast(x), copy.deepcopy(model).double()(x.double())
    assert len(computed) == sum(type(m).__name__ in ("SwinTransformerBlock", "SwinLayer") for m in model.modules())
    assert error(got, expected) <= 2e-5
    assert got.stride() == model(x).stride()


@torch.no_grad()
def test_dynamic_shapes():
    model, x = torchvision_blocks()
    torch.compiler.reset()
    fast = torch.compile(randomized(model[:1]).eval(), backend=tw.torch.backend, dynamic=True)
    for each in (x, noise(3, 10, 6, 24)):
        assert error(fast(each), model[0](each)) <= 2e-5


@torch.no_grad()
def test_later_changes_are_seen():
    model, x = timm_blocks()
    fast = tw.torch.optimize(torch.export.export(model.eval(), (x,)))
    fast(x)
    assert details(fast)[""].endswith("and 2 Swin blocks")
    fast.load_state_dict(randomized(model).state_dict(), strict=False)
    assert error(fast(x), model(x)) <= 2e-5
    for each in (model, fast):
        each.get_buffer("1.attn_mask").zero_()
    assert error(fast(x), model(x)) <= 2e-5
    assert error(copy.deepcopy(fast)(x), model(x)) <= 2e-5


@pytest.mark.parametrize("edit", ["clamp", "scale"])
@torch.no_grad()
def test_an_unusual_block_runs_as_it_is(edit):
    model, x = timm_blocks()
    if edit == "clamp":
        model[1].mlp.register_forward_hook(lambda module, inputs, y: y.clamp(-1e3, 1e3))
    else:
        model[1].attn.scale, model[1].attn.fused_attn = 0.1, False
    fast = tw.torch.optimize(torch.export.export(randomized(model).eval(), (x,)))
    assert error(fast(x), model(x)) <= 2e-5
    assert details(fast)[""].endswith("and 1 Swin blocks")
