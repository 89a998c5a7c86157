"""The Swin blocks of the model libraries, against the same blocks in float64."""

import copy
import io
import pickle

import pytest

import tilewright as tw
from torch_support import (
    THIRD_PARTY_WARNINGS,
    assert_same,
    check,
    declined,
    details,
    error,
    falls_back,
    nn,
    noise,
    randomized,
    timm_block,
    timm_model,
    torch,
    transformers_model,
)

pytestmark = THIRD_PARTY_WARNINGS


def first(result):
    return result[0] if isinstance(result, tuple) else result


def check_block(block, x, *others, **named):
    """The error is that of what the block adds to its input, which is the stricter measure."""
    fast = tw.torch.optimize(randomized(block))
    got = first(fast(x, *others, **named))
    with torch.no_grad():
        expected = first(copy.deepcopy(block).double()(x.double(), *others, **named))
    assert details(fast) == {"": "swin_block"}
    assert (got.shape, got.dtype) == (x.shape, x.dtype)
    assert error(got - x, expected - x) <= 2e-5


#: Whole windows, padding on one axis and on both, a map that one window covers on an axis, and a smaller one.
MAPS = [(8, 12), (8, 9), (5, 7), (4, 8), (3, 10), (2, 3)]


@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize("size", MAPS)
@pytest.mark.parametrize("options", [{}, {"always_partition": True, "dynamic_mask": True, "qkv_bias": False}], ids=str)
def test_timm_block(size, shift, options):
    check_block(timm_block(size, shift_size=shift, **options), noise(2, *size, 24))


@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize("size", MAPS)
def test_transformers_block(size, shift):
    block = transformers_model().swin.encoder.layers[0].blocks[shift > 0]
    check_block(block, noise(2, size[0] * size[1], 24), size, always_partition=min(size) < 4)


@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize("size", MAPS)
def test_torchvision_block(size, shift):
    swin = pytest.importorskip("torchvision.models.swin_transformer")
    check_block(swin.SwinTransformerBlock(24, 3, [4, 4], [shift, shift]), noise(2, *size, 24))


VOLUMES = [(4, 8, 8), (5, 6, 7), (2, 9, 3), (1, 2, 3)]


@pytest.mark.parametrize("shift", [[0, 0, 0], [1, 2, 2]])
@pytest.mark.parametrize("size", VOLUMES)
def test_torchvision_video_block(size, shift):
    swin = pytest.importorskip("torchvision.models.video.swin_transformer")
    block = swin.SwinTransformerBlock(24, 3, [2, 4, 4], shift, attn_layer=swin.ShiftedWindowAttention3d)
    check_block(block, noise(2, *size, 24))


@pytest.mark.parametrize("size", [*VOLUMES, *MAPS])
def test_monai_stage(size):
    swin = pytest.importorskip("monai.networks.nets.swin_unetr")
    window = (2, 4, 4)[-len(size) :]
    stage = swin.BasicLayer(24, 2, 3, window, [0.1, 0.1], qkv_bias=True, downsample=swin.PatchMergingV2)
    fast = check(randomized(stage), noise(2, 24, *size), tolerance=2e-5)
    assert details(fast)["blocks.1"] == "swin_block"
    assert details(fast)[""] == "its blocks, without the stored mask"


def test_a_monai_block_with_another_mask_runs_on_pytorch():
    swin = pytest.importorskip("monai.networks.nets.swin_unetr")
    block, x = swin.SwinTransformerBlock(24, 3, (4, 4), (2, 2)), noise(1, 8, 8, 24)
    mask = swin.compute_mask([8, 8], (4, 4), (2, 2), "cpu")
    check_block(block, x, mask)
    fast = tw.torch.optimize(block)
    with falls_back("a mask of its own"):
        assert_same(fast(x, mask.flip(0)), block(x, mask.flip(0)), 1e-6)
    assert "a mask of its own" in details(fast)[""]


def test_timm_at_changing_sizes():
    model = timm_model(strict_img_size=False)
    fast = check(model, noise(2, 3, 32, 32))
    assert details(fast)["layers.1.downsample.reduction"] == details(fast)["head.fc"] == "linear"
    for size in ((44, 36), (16, 64)):
        assert_same(fast(x := noise(1, 3, *size)), model(x))
    assert not declined(fast)


@pytest.mark.filterwarnings("ignore::UserWarning:timm")
def test_timm_after_set_input_size():
    model = timm_model()
    fast = check(model, noise(1, 3, 32, 32))
    for each in (model, fast):
        each.set_input_size((48, 48), window_size=(3, 3))
    with torch.no_grad():
        assert_same(fast(x := noise(1, 3, 48, 48)), model(x))
    assert not declined(fast)


@pytest.mark.parametrize("size", [(32, 32), (45, 38)])
def test_transformers_model(size):
    model, x = transformers_model(), noise(2, 3, *size)
    fast = tw.torch.optimize(model)
    assert list(details(fast).values()).count("swin_block") == 4
    assert_same(fast(x, output_hidden_states=True), model(x, output_hidden_states=True))
    assert not declined(fast)


def test_attention_scores_come_from_pytorch():
    model, x = transformers_model(attn_implementation="eager"), noise(1, 3, 32, 32)
    fast = tw.torch.optimize(model)
    with falls_back("attention scores"):
        assert_same(fast(x, output_attentions=True), model(x, output_attentions=True))
    assert len(declined(fast)) == 4
    assert_same(fast(x), model(x))
    assert not declined(fast)


def test_torchvision_models():
    models = pytest.importorskip("torchvision.models")
    sizes = {"embed_dim": 24, "depths": [2, 2], "num_heads": [3, 6]}
    image = models.SwinTransformer([4, 4], window_size=[4, 4], **sizes)
    video = models.video.SwinTransformer3d([2, 4, 4], window_size=[2, 4, 4], **sizes)
    for model, x in ((image, noise(2, 3, 44, 36)), (video, noise(1, 3, 6, 36, 28))):
        assert list(details(check(randomized(model), x)).values()).count("swin_block") == 4


def test_swin_unetr():
    monai = pytest.importorskip("monai")
    model = randomized(monai.networks.nets.SwinUNETR(1, 2, feature_size=12, window_size=3))
    fast = check(model, monai.data.MetaTensor(noise(1, 1, 32, 32, 64)))
    assert list(details(fast).values()).count("swin_block") == 8


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 2e-2), (torch.float16, 3e-3)])
def test_half_types(dtype, tolerance):
    block, x = timm_block().to(dtype), noise(1, 8, 8, 24).to(dtype)
    fast = tw.torch.optimize(block)
    assert_same(fast(x), block.double()(x.double()).to(dtype), tolerance)
    assert details(fast) == {"": "swin_block"}


@pytest.mark.parametrize("activation", [nn.ReLU, nn.SiLU])
def test_other_activations(activation):
    check_block(timm_block(act_layer=activation), noise(1, 8, 8, 24))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"act_layer": nn.Tanh}, "its act is a Tanh"),
        ({"act_layer": lambda: nn.GELU("tanh")}, "its GELU is an approximation"),
        ({"norm_layer": nn.RMSNorm}, "its norm1 is a RMSNorm"),
        ({"head_dim": 4}, "its heads together are not as wide as its input"),
    ],
)
def test_blocks_that_compute_something_else_are_kept(options, reason):
    with falls_back(reason):
        assert details(check(timm_block(**options), noise(1, 8, 8, 24), tolerance=1e-6))[""] == reason


def test_a_changed_library_is_noticed(monkeypatch):
    block = timm_block()
    monkeypatch.setattr(type(block.attn), "_get_rel_pos_bias", lambda self: torch.zeros(1, 3, 16, 16))
    with falls_back("trial input"):
        assert "trial input differs" in details(check(block, noise(1, 8, 8, 24), tolerance=1e-6))[""]


def test_a_hook_inside_a_block_runs():
    block, x = timm_block(), noise(1, 8, 8, 24)
    fast = tw.torch.optimize(block)
    handles = [each.mlp.register_forward_hook(lambda module, inputs, y: 2 * y) for each in (block, fast)]
    with falls_back("hook"):
        assert_same(fast(x), block(x), 1e-6)
    assert "its mlp has a hook" in details(fast)[""]
    for handle in handles:
        handle.remove()
    assert_same(fast(x), block(x))
    assert not declined(fast)


def test_load_state_dict_leaves_nothing_stale():
    model, x = timm_model(), noise(1, 3, 32, 32)
    fast = check(model, x)
    for name, tensor in model.state_dict().items():
        if name.startswith(("layers.0.blocks.1", "layers.1.downsample")):
            tensor.view(-1)[-2] += 3
            fast.load_state_dict(model.state_dict())
            assert_same(fast(x), model(x), 2e-5)


@pytest.mark.parametrize("build", [timm_model, transformers_model])
def test_pickles_and_compilers(build):
    fast, x = tw.torch.optimize(build()), noise(2, 3, 32, 32)
    expected = fast(x)
    assert_same(pickle.loads(pickle.dumps(fast))(x), expected, 0)
    assert_same(torch.compile(fast, fullgraph=True, backend="aot_eager")(x), expected, 1e-6)
    program = torch.export.export(fast, (x,))
    assert str(program.graph).count("tilewright.swin_block") == 4
    torch.export.save(program, file := io.BytesIO())
    assert_same(torch.export.load(file).module()(x), expected, 1e-6)
