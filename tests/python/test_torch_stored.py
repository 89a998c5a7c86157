"""Models that a released version stored still open. The files in stored/ were written by those versions."""

from pathlib import Path

import pytest

import tilewright as tw
from torch_support import THIRD_PARTY_WARNINGS, declined, details, error, nn, noise, randomized, torch

pytestmark = THIRD_PARTY_WARNINGS

STORED = Path(__file__).parent / "stored"


def architecture():
    vision = pytest.importorskip("torchvision")
    block = vision.models.swin_transformer.SwinTransformerBlock(8, 2, [2, 2], [1, 1], mlp_ratio=1)
    stem = nn.Conv3d(2, 8, (3, 1, 1)), nn.BatchNorm3d(8), nn.Flatten(1, 2), vision.ops.Permute([0, 2, 3, 1])
    return nn.Sequential(*stem, block, nn.Linear(8, 3))


@pytest.mark.parametrize(
    "load",
    [
        lambda: tw.torch.load(architecture(), STORED / "model-v1.safetensors"),
        lambda: torch.load(STORED / "model-0.1.pt", weights_only=False),
    ],
    ids=["safetensors", "pickle"],
)
def test_a_stored_model_opens(load):
    model, x = architecture().eval(), noise(2, 2, 3, 4, 4)
    fast = load()
    model.load_state_dict(fast.state_dict(), strict=False)
    assert torch.allclose(model[0].weight, randomized(architecture())[0].weight)
    assert 1e-5 < error(fast.train().eval()(x), model.double()(x.double())) < 0.03
    assert (details(fast)["0"], details(fast)["4"]) == ("conv3d with BatchNorm", "swin_block in int8")
    assert not declined(fast)


def with_merging():
    swin = pytest.importorskip("torchvision").models.swin_transformer
    return nn.Sequential(*architecture()[:-1], swin.PatchMerging(8))


def test_a_stored_patch_merging_opens_in_int8():
    fast, x = tw.torch.load(with_merging(), STORED / "model-v2.safetensors"), noise(2, 2, 3, 4, 4)
    assert 1e-5 < error(fast(x), randomized(with_merging()).eval().double()(x.double())) < 0.03
    assert (details(fast)["4"], details(fast)["5.reduction"]) == ("swin_block in int8", "linear in 8 bits")
