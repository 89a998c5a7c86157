"""A result follows the present weights, in every type, and the options of optimize do what they say."""

import copy
import gc
import weakref

import pytest

import tilewright as tw
from torch_support import (
    THIRD_PARTY_WARNINGS,
    SmallUNet,
    assert_same,
    bytes_of_tensors,
    check,
    conv,
    error,
    nn,
    noise,
    randomized,
    timm_model,
    torch,
)

pytestmark = THIRD_PARTY_WARNINGS

X = noise(1, 2, 4, 6, 8)
IMAGE = noise(1, 3, 32, 32)
HALF_TYPES = [torch.bfloat16, torch.float16]


@pytest.mark.parametrize("dtype", [torch.float32, *HALF_TYPES])
@pytest.mark.parametrize("norm", [nn.InstanceNorm3d(32), nn.GroupNorm(32, 32)])
def test_air_is_normalised_to_zero(dtype, norm):
    model = nn.Sequential(randomized(nn.Conv3d(1, 32, 1)), norm).to(dtype)
    assert not tw.torch.optimize(model)(torch.full((1, 1, 8, 8, 8), -1024, dtype=dtype)).any()


@pytest.mark.parametrize("dtype", HALF_TYPES)
@pytest.mark.parametrize("kind", [nn.Conv3d, nn.ConvTranspose3d])
@pytest.mark.parametrize(("weight", "gamma", "x", "expected"), [(0.01, 1e-5, 2000, 1e-5), (1000, 4000, 0.001, 200)])
def test_folding_stays_in_range(dtype, kind, weight, gamma, x, expected):
    model = nn.Sequential(kind(1, 1, 1, bias=False), nn.BatchNorm3d(1)).to(dtype).eval().requires_grad_(False)
    model[0].weight.fill_(weight)
    model[1].weight.fill_(gamma)
    model[1].running_var.fill_(400)
    assert tw.torch.optimize(model)(torch.full((1, 1, 1, 1, 1), x, dtype=dtype)).item() == pytest.approx(expected, 0.01)


def compiled(model):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("wrap", [lambda fast: fast, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize(("build", "x"), [(SmallUNet, X), (timm_model, IMAGE)])
def test_a_write_to_one_element_of_any_tensor_shows(build, x, wrap):
    model = build().requires_grad_(False)
    fast = check(model, x)
    call = wrap(fast)
    call(x)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            for each in (tensor, fast.state_dict()[name]):
                each.numpy().reshape(-1)[tensor.numel() * 4 // 7] += 0.5
            assert_same(call(x), model(x), 2e-5)


def test_a_filter_zeroed_through_data_shows():
    fast = check(randomized(nn.Conv3d(2, 16, 3, bias=False)), X)
    fast.weight.data[1] = 0
    assert not fast(X)[:, 1].any()


def test_a_write_to_an_int8_block_is_noticed():
    fast = tw.torch.optimize(timm_model(), calibration=[IMAGE])
    before, block = fast(IMAGE), fast.layers[0].blocks[0]
    block.tilewright_int8.first_weight.data[1] = 0
    assert error(fast(IMAGE), before) > 1e-4
    block.mlp.fc1.weight.data[1, 1] = 0
    with pytest.raises(ValueError, match="changed since it was calibrated"):
        fast(IMAGE)


def store_of(fast):
    return fast.forward.settings.store


@pytest.mark.parametrize("freeze", [False, True])
def test_the_same_values_are_not_packed_again(freeze):
    model = nn.Sequential(SmallUNet(), nn.utils.parametrizations.weight_norm(conv(3, 3)))
    fast = check(model, X, freeze=freeze)
    folds = [copy.deepcopy(randomized(model, seed).state_dict()) for seed in (1, 2)]
    counts = []
    for assign, fold in zip([False, False, False, True], folds * 2, strict=True):
        for each in (fast, model):
            each.load_state_dict(copy.deepcopy(fold), assign=assign)
        with torch.no_grad():
            assert_same(fast(X), model(X))
        counts.append(store_of(fast).packings)
    assert counts == [12, 18, 18, 18]


def wide():
    return randomized(nn.Sequential(conv(2, 64), nn.Tanh(), conv(64, 64), nn.Tanh(), conv(64, 64), conv(64, 2)))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("limit", [0, 1e6, 6_000_000])
def test_packed_weights_stay_within_their_limit_at_any_size(limit, fuse):
    model = wide()
    fast = tw.torch.optimize(model, weight_memory=limit, fuse=fuse)
    inputs = [noise(1, 2, depth, side, side) for depth in (1, 3, 4, 6) for side in (2, 8)]
    first = fast(inputs[0])
    for x in inputs * 2:
        assert_same(fast(x), model(x))
        assert limit / 4 <= tw.torch.profile(fast, x).packed_nbytes <= limit or x.shape[-1] == 2
        assert store_of(fast).nbytes <= limit
    assert torch.equal(fast(inputs[0]), first)


def test_the_default_limit():
    model = wide()
    assert store_of(tw.torch.optimize(model)).limit == sum(p.nbytes for p in model.parameters() if p.ndim == 5) + 300e6


@pytest.mark.parametrize(("limit", "error"), [(-1, ValueError), (torch.nan, ValueError), ("1 GB", TypeError)])
def test_a_bad_limit_is_refused(limit, error):
    with pytest.raises(error, match="weight_memory"):
        tw.torch.optimize(conv(), weight_memory=limit)


def test_the_arena_is_kept_between_calls_and_can_be_released():
    fast = tw.torch.optimize(SmallUNet())
    tw.release_arenas()
    needed = tw.torch.profile(fast, X).arena_nbytes
    fast(X)
    assert tw.arena_nbytes() == needed > 0
    tw.release_arenas()
    assert tw.arena_nbytes() == 0


@pytest.mark.parametrize(("freeze", "copies"), [(False, 1), (True, 0)])
def test_a_frozen_model_holds_no_second_copy(freeze, copies):
    model = randomized(nn.Sequential(conv(2, 64), nn.BatchNorm3d(64), conv(64, 64), nn.BatchNorm3d(64)))
    before = bytes_of_tensors()
    tw.torch.optimize(model, freeze=freeze, inplace=True)(X)
    assert round((bytes_of_tensors() - before) / model[2].weight.nbytes) == copies


@pytest.mark.parametrize("wrap", [lambda fast: fast, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize(("build", "x"), [(lambda: randomized(nn.Sequential(conv(2))), X), (timm_model, IMAGE)])
def test_a_frozen_model_reads_no_weight_to_check_it(build, x, wrap, monkeypatch):
    model = build()
    call = wrap(fast := check(model, x, freeze=True))
    call(x)
    monkeypatch.delattr("tilewright.torch._derived._fingerprint")
    assert_same(call(x), model(x))
    fast.load_state_dict(randomized(model, 3).state_dict())
    assert_same(call(x), model(x))


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("view", [lambda w: w[:8], lambda w: w.transpose(0, 1)], ids=["cut", "transposed"])
def test_a_weight_replaced_by_a_view_of_itself_is_noticed(freeze, in_place, view):
    model = randomized(nn.Sequential(nn.Conv3d(16, 16, 3, bias=False)))
    fast, x = tw.torch.optimize(model, freeze=freeze), torch.randn(1, 16, 8, 8, 8)
    with torch.no_grad():
        for _ in range(4):
            fast(x)
        for layer in (model[0], fast[0]):
            if in_place:
                layer.weight.data = view(layer.weight.data)
            else:
                layer.weight = nn.Parameter(view(layer.weight))
        assert_same(fast(x), model(x))


def test_a_dropped_frozen_model_is_freed():
    fast = check(SmallUNet(), X, freeze=True)
    weight = weakref.ref(fast.down[0].weight.untyped_storage())
    del fast
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("wrap", [lambda fast: fast, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("fuse", [True, False])
def test_the_direct_algorithm_keeps_zeros_nans_and_large_values_in_place(fuse, wrap):
    model = randomized(nn.Sequential(nn.Conv3d(32, 32, 3, padding=1, bias=False)))
    x = torch.zeros(1, 32, 12, 12, 12)
    x[0, :, 5, 5, 5], x[0, 0, 9, 9, 9] = 1e37, torch.nan
    expected = model.double()(x.double())
    got = wrap(tw.torch.optimize(model.float(), algorithm="direct", fuse=fuse))(x)
    assert torch.equal(got == 0, expected == 0)
    assert torch.equal(got.isnan(), expected.isnan())
    assert error(got.nan_to_num(), expected.nan_to_num()) < 2e-5
    assert not torch.equal(tw.torch.optimize(model)(x) == 0, expected == 0)


def test_an_unknown_algorithm_is_refused():
    with pytest.raises(ValueError, match="algorithm must be 'auto' or 'direct', got 'winograd'"):
        tw.torch.optimize(conv(), algorithm="winograd")


def test_in_place():
    model = SmallUNet()
    weight, expected = model.up.weight, model(X)
    assert tw.torch.optimize(model, inplace=True) is model
    assert model.up.weight is weight
    assert_same(model(X), expected.detach())
    assert any(entry.detail.startswith("conv3d with") for entry in tw.torch.report(model))


def test_a_failure_in_place_leaves_the_model_as_it_was():
    model = timm_model().train()
    before = [(dict(vars(module)), list(module.children())) for module in model.modules()]
    with pytest.raises(ValueError, match=r"layers\.0\.blocks\.0"):
        tw.torch.optimize(model, calibration=[IMAGE * torch.nan], inplace=True)
    for module, (attributes, children) in zip(model.modules(), before, strict=True):
        assert (vars(module).keys(), list(module.children())) == (attributes.keys(), children)
        assert module.training
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_model_that_cannot_be_copied():
    model = SmallUNet()
    model.source = (line for line in ())
    with pytest.raises(TypeError, match=r"cannot be copied .*generator.*inplace=True"):
        tw.torch.optimize(model)
