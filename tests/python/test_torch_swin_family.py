"""Swin V2, and the other models that hold a copy of a Swin block."""

import copy

import pytest

import tilewright as tw
from torch_support import THIRD_PARTY_WARNINGS, assert_same, check, declined, details, error, noise, randomized, torch

pytestmark = THIRD_PARTY_WARNINGS

SMALL = {"embed_dim": 24, "depths": (2, 2), "num_heads": (3, 6), "window_size": 4}


def timm_model():
    swin = pytest.importorskip("timm.models.swin_transformer_v2")
    return swin.SwinTransformerV2(64, num_classes=10, strict_img_size=False, **SMALL)


def torchvision_model():
    swin = pytest.importorskip("torchvision.models.swin_transformer")
    layers = {"block": swin.SwinTransformerBlockV2, "downsample_layer": swin.PatchMergingV2}
    return swin.SwinTransformer([4, 4], **SMALL | {"window_size": [4, 4]}, num_classes=10, **layers)


def transformers_model(family):
    transformers = pytest.importorskip("transformers")
    options = SMALL | {"num_heads": (3, 3)} if family == "Swin2SR" else SMALL
    config = getattr(transformers, f"{family}Config")(image_size=64, **options)
    return getattr(transformers, family + ("ForImageSuperResolution" if family == "Swin2SR" else "Model"))(config)


def build(name):
    torch.manual_seed(0)
    makers = {"timm": timm_model, "torchvision": torchvision_model}
    model = randomized(makers[name]() if name in makers else transformers_model(name))
    for key, scale in model.named_parameters():
        if key.endswith("logit_scale"):
            scale.data += 2
    return model


def values(result):
    return result if isinstance(result, torch.Tensor) else result[0]


FAMILY = ["timm", "torchvision", "Swinv2", "Swin2SR", "DonutSwin", "MaskFormerSwin"]


@pytest.mark.parametrize("name", FAMILY)
@torch.no_grad()
def test_every_block_is_replaced(name):
    model = build(name)
    fast = tw.torch.optimize(model)
    assert list(details(fast).values()).count("swin_block") == 4
    # timm's masks do not fit a map that needs padding.
    for size in (64, 64), (64, 32) if name == "timm" else (44, 76):
        x = noise(2, 3, *size)
        assert error(values(fast(x)), values(copy.deepcopy(model).double()(x.double()))) <= 2e-5
    assert not declined(fast)


@pytest.mark.parametrize("name", ["torchvision", "Swinv2"])
@torch.no_grad()
def test_the_mask_is_the_librarys_where_scales_are_at_their_limit(name):
    model, x = build(name), noise(2, 3, 64, 64)
    for key, scale in model.named_parameters():
        if key.endswith("logit_scale"):
            scale.fill_(9)
    exact = values(copy.deepcopy(model).double()(x.double()))
    assert error(values(tw.torch.optimize(model)(x)), exact) <= 4 * error(values(model(x)), exact)


@pytest.mark.parametrize("name", FAMILY[:3])
@torch.no_grad()
def test_changes_to_what_the_bias_and_the_scales_are_made_from_show(name):
    model, x = build(name), noise(1, 3, 64, 64)
    fast = check(model, x)
    for ending in "logit_scale", "mlp.2.weight", "q_bias", "qkv.bias":
        for each in model, fast:
            for key, tensor in each.named_parameters():
                if key.endswith(ending):
                    tensor.data *= 0.5
        assert_same(fast(x), model(x))


@pytest.mark.parametrize("name", FAMILY)
@torch.no_grad()
def test_int8_survives_a_file(name, tmp_path):
    model, x = build(name), noise(2, 3, 64, 64)
    fast = tw.torch.optimize(model, calibration=[noise(4, 3, 64, 64, seed=2)])
    assert list(details(fast).values()).count("swin_block in int8") == 4
    assert 1e-5 < error(values(fast(x)), values(model(x))) < 0.1
    tw.torch.save(fast, tmp_path / "model.safetensors")
    assert torch.equal(values(tw.torch.load(model, tmp_path / "model.safetensors")(x)), values(fast(x)))


@torch.no_grad()
def test_version_2_in_an_exported_program():
    model, x = build("torchvision"), noise(1, 3, 32, 32)
    program = torch.export.export(tw.torch.optimize(model), (x,))
    assert "tilewright.swin_block" in str(program.graph)
    assert_same(program.module()(x), model(x))


@pytest.mark.parametrize("name", FAMILY[:2])
def test_patch_embedding_and_merging_are_recorded(name):
    tables = tw.torch.profile(tw.torch.optimize(build(name)), noise(1, 3, 64, 64)).tables
    assert all(" conv " in table and " layer_norm " in table for table in tables[:2])


@pytest.mark.parametrize("name", ["timm", "torchvision"])
@torch.no_grad()
def test_a_whole_model_is_one_network(name):
    (table,) = tw.torch.profile(tw.torch.optimize(build(name)), noise(1, 3, 64, 64)).tables
    assert table.count(" swin_block ") == 4


@pytest.mark.parametrize("name", FAMILY[2:])
@torch.no_grad()
def test_the_states_between_blocks_are_the_librarys(name):
    model, x = build(name), noise(2, 3, 32, 48)
    got, expected = (each(x, output_hidden_states=True).hidden_states for each in (tw.torch.optimize(model), model))
    for ours, theirs in zip(*(torch.utils._pytree.tree_leaves(states) for states in (got, expected)), strict=True):
        assert (type(ours), ours.stride()) == (torch.Tensor, theirs.stride())
        assert error(ours, theirs.double()) <= 2e-5


@torch.no_grad()
def test_a_weight_that_changes_after_its_block_was_called_counts_from_the_next_call():
    def spoil(block, *_):
        for weight in block.parameters():
            weight.mul_(1.5)

    model, x = build("torchvision"), noise(1, 3, 32, 32)
    fast = tw.torch.optimize(model)
    for each in model, fast:
        each.features[1].register_forward_hook(spoil)
    for _ in range(2):
        assert error(fast(x), model(x).double()) <= 1e-4
