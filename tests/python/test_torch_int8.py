"""Calibrated Swin blocks."""

import copy
import pickle

import pytest

import tilewright as tw
from torch_support import (
    THIRD_PARTY_WARNINGS,
    SmallUNet,
    assert_same,
    details,
    error,
    nn,
    noise,
    randomized,
    rewrite,
    timm_block,
    timm_model,
    torch,
    transformers_model,
)

pytestmark = THIRD_PARTY_WARNINGS

BATCHES = [noise(8, 3, 32, 32, seed=seed) for seed in (2, 3)]
X = noise(2, 3, 32, 32)
BLOCK = "layers.0.blocks.1"
MERGING = "layers.1.downsample"


@pytest.fixture
def model():
    return timm_model()


@pytest.fixture
def fast(model):
    return tw.torch.optimize(model, calibration=BATCHES)


def test_only_calibration_gives_int8(model, fast):
    assert list(details(fast).values()).count("swin_block in int8") == 4
    assert fast.state_dict()[f"{BLOCK}.tilewright_int8.qkv_weight"].dtype == torch.int8
    assert 1e-4 < error(fast(X), model(X)) < 0.03
    assert_same(tw.torch.optimize(model)(X), model(X))


@pytest.mark.parametrize("wrap", [lambda x: (x,), lambda x: [x], lambda x: {"pixel_values": x}])
def test_the_forms_of_a_batch(wrap):
    model = transformers_model()
    fast = tw.torch.optimize(model, calibration=map(wrap, BATCHES))
    assert 1e-4 < error(fast(X).logits, model(X).logits) < 0.03


def test_outlier_channels():
    block, x = timm_block(), noise(4, 8, 8, 24)
    with torch.no_grad():
        block.norm2.weight[5] *= 200
        block.mlp.fc1.weight[:, 5] /= 200
    fast = tw.torch.optimize(block, calibration=[noise(16, 8, 8, 24, seed=2)])
    assert error(fast(x) - x, block(x) - x) < 0.04


def test_convolutions_stay_in_float():
    model, x = SmallUNet(), noise(1, 2, 4, 6, 8)
    assert_same(tw.torch.optimize(model, calibration=[x])(x), model(x))


def test_a_block_that_no_batch_reaches_stays_in_float():
    model = nn.Sequential(timm_block(), nn.Identity())
    model[1].spare = timm_block()
    found = details(tw.torch.optimize(model, calibration=[noise(1, 8, 8, 24)]))
    assert found == {"0": "swin_block in int8", "1.spare": "swin_block"}


@pytest.mark.parametrize(
    ("calibration", "kind", "message"),
    [
        ([], ValueError, "calibration has no batches"),
        (X, TypeError, r"pass a single batch as \[batch\]"),
        ([X * torch.nan], ValueError, r"layers\.0\.blocks\.0"),
    ],
)
def test_bad_calibration(model, calibration, kind, message):
    with pytest.raises(kind, match=message):
        tw.torch.optimize(model, calibration=calibration)


def test_new_float_weights_need_a_new_calibration(model, fast):
    fast(X)
    fast.load_state_dict(randomized(model, 5).state_dict(), strict=False)
    with pytest.raises(ValueError, match=r"layers\.0\.blocks\.0: its weights have changed since it was calibrated"):
        fast(X)
    other = tw.torch.optimize(fast, calibration=BATCHES)
    assert error(other(X), model(X)) < 0.03
    fast.load_state_dict(other.state_dict())
    assert_same(fast(X), other(X), 0)


def test_copies_files_and_compilers_keep_int8(fast, tmp_path):
    tw.torch.save(fast, path := tmp_path / "model.safetensors")
    loaded = tw.torch.load(randomized(timm_model(), 7), path)
    exported = torch.export.export(fast, (X,)).module()
    for other in (loaded, exported, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), tw.torch.optimize(fast)):
        assert_same(other(X), fast(X), 1e-6)


def test_patch_merging_is_int8_where_its_norm_comes_first(model, fast):
    assert details(fast)[f"{MERGING}.reduction"] == "linear in 8 bits"
    x = noise(2, 8, 8, model.get_submodule(MERGING).dim)
    assert 1e-4 < error(fast.get_submodule(MERGING)(x), model.double().get_submodule(MERGING)(x.double())) < 0.03
    assert ["layer", "fused"] in [line.split()[2:4] for line in str(tw.torch.profile(fast, X)).splitlines()]
    swin = pytest.importorskip("torchvision").models.swin_transformer
    second = nn.Sequential(timm_block(), swin.PatchMergingV2(24))
    assert details(tw.torch.optimize(second, calibration=[noise(1, 8, 8, 24)]))["1.reduction"] == "linear"


@pytest.mark.parametrize("name", ["reduction.weight", "norm.weight", "norm.bias"])
def test_a_patch_merging_whose_weights_have_changed_runs_in_float(model, fast, name):
    ours, theirs = fast.get_submodule(MERGING), model.get_submodule(MERGING)
    x = noise(2, 8, 8, theirs.dim)
    ours(x)
    for merging in ours, theirs:
        merging.get_parameter(name).data.mul_(9)
    assert_same(ours(x), theirs(x))


@pytest.mark.parametrize(
    "edit",
    [
        lambda merging: setattr(merging, "norm", nn.LayerNorm(merging.norm.normalized_shape).requires_grad_(False)),
        lambda merging: setattr(merging, "norm", nn.Identity()),
        lambda merging: merging.norm.register_forward_hook(lambda _, inputs, result: 5 * result),
        lambda merging: merging.reduction.register_forward_pre_hook(lambda _, inputs: 5 * inputs[0]),
    ],
    ids=["new norm", "no norm", "hook", "pre-hook"],
)
def test_a_patch_merging_whose_input_may_have_changed_runs_in_float(model, fast, edit):
    ours, theirs = fast.get_submodule(MERGING), model.get_submodule(MERGING)
    x = noise(2, 8, 8, theirs.dim)
    edit(ours)
    edit(theirs)
    assert_same(ours(x), theirs(x))
    assert details(fast)[f"{MERGING}.reduction"] == "linear"


def test_a_state_dict_says_whether_patch_merging_is_int8(model, fast):
    state, int8 = fast.state_dict(), fast(X)
    del fast.get_submodule(MERGING).reduction.tilewright_int8
    other = tw.torch.optimize(model, calibration=[torch.ones_like(X)])
    other.load_state_dict(fast.state_dict())
    assert_same(other(X), fast(X), 0)
    other = copy.deepcopy(other)
    other.load_state_dict(state)
    other.load_state_dict({}, strict=False)
    assert_same(other(X), int8, 0)
    with pytest.raises(RuntimeError, match="Missing key"):
        other.load_state_dict({key: value for key, value in state.items() if "reduction_bias" not in key})


@pytest.mark.parametrize("swaps_first", [False, True])
def test_a_frozen_model_sees_int8_tensors_that_loading_swapped(model, swaps_first):
    frozen, key = (
        tw.torch.optimize(model, calibration=BATCHES, freeze=True),
        f"{BLOCK}.tilewright_int8.second_dequant_scale",
    )

    def load(state, swaps):
        torch.__future__.set_swap_module_params_on_conversion(swaps)
        try:
            frozen.load_state_dict(state, strict=False, assign=swaps)
        finally:
            torch.__future__.set_swap_module_params_on_conversion(False)

    with torch.no_grad():
        load(copy.deepcopy(frozen.state_dict()), swaps_first)
        before = [frozen(X) for _ in range(5)]
        load({key: -frozen.get_parameter(key)}, not swaps_first)
        assert error(frozen(X), before[-1]) > 0.01
        assert_same(frozen(X), copy.deepcopy(frozen)(X), 0)


@pytest.mark.parametrize("way", [lambda fast: fast, copy.deepcopy], ids=["itself", "copy"])
@pytest.mark.parametrize(
    "name", [f"{BLOCK}.tilewright_int8.second_dequant_scale", f"{MERGING}.reduction.tilewright_int8.reduction_weight"]
)
def test_a_frozen_model_sees_a_counted_write_to_any_int8_tensor(model, way, name):
    frozen, checked = (way(tw.torch.optimize(model, calibration=BATCHES, freeze=each)) for each in (True, False))
    with torch.no_grad():
        before = [frozen(X) for _ in range(5)]
        for each in frozen, checked:
            each.get_parameter(name).neg_()
        assert error(frozen(X), before[-1]) > 0.01
        assert_same(frozen(X), checked(X), 0)


@pytest.mark.parametrize(
    "key",
    [f"{BLOCK}.tilewright_int8.first", f"{MERGING}.reduction.tilewright_int8.reduction"],
    ids=["block", "merging"],
)
@pytest.mark.parametrize("field", ["quant_scale", "dequant_scale"])
@pytest.mark.parametrize("value", [None, 0.0, torch.nan])
def test_missing_zero_and_nan_scales_are_refused(model, fast, tmp_path, key, field, value):
    module, layer = key.split(".tilewright_int8.")
    key = f"{key}_{field}"
    tw.torch.save(fast, path := tmp_path / "model.safetensors")
    rewrite(path, lambda tensors, _: tensors.pop(key) if value is None else tensors[key].fill_(value))
    with pytest.raises(ValueError, match=rf"{module}.*{layer}"):
        tw.torch.load(model, path)
