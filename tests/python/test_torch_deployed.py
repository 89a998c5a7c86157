"""Video VAEs and 2-D networks, as their libraries write them."""

import copy
import pickle

import pytest

import tilewright as tw
from torch_support import THIRD_PARTY_WARNINGS, functional, nn, torch

pytestmark = THIRD_PARTY_WARNINGS

#: The options of a small one, and its frames and pixels.
VAES = {
    "Wan": ({"base_dim": 8, "z_dim": 4, "num_res_blocks": 1}, 9, 32),
    "HunyuanVideo": ({"block_out_channels": (8, 8, 16, 16), "layers_per_block": 1, "norm_num_groups": 4}, 9, 32),
    "CogVideoX": (
        {
            "block_out_channels": (8, 8, 16, 16),
            "layers_per_block": 1,
            "norm_num_groups": 4,
            "sample_height": 32,
            "sample_width": 32,
        },
        17,
        32,
    ),
    "LTXVideo": (
        {
            **dict.fromkeys(("block_out_channels", "decoder_block_out_channels"), (8, 8, 16, 16)),
            **dict.fromkeys(("layers_per_block", "decoder_layers_per_block"), (1, 1, 1, 1, 1)),
            "latent_channels": 8,
        },
        9,
        64,
    ),
}


def assert_agree(got, expected):
    assert (got.shape, got.stride()) == (expected.shape, expected.stride())
    assert (got - expected).norm() <= 1e-4 * expected.norm()


def steps_of(profile):
    """The lines of the steps, in each network."""
    return [table.splitlines()[1:-1] for table in profile.tables]


@torch.no_grad()
def test_the_turns_of_a_loop_do_not_all_wait():
    class Frames(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(*(nn.Conv2d(4, 4, 3, padding=1) for _ in range(8)))

        def forward(self, clip):
            return torch.cat([self.layers(frame) for frame in clip], 1)

    model, clip = Frames().eval(), torch.randn(5, 1, 4, 8, 8)
    fast = tw.torch.optimize(model)
    assert_agree(fast(clip), model(clip))
    assert max(sum(" conv " in step for step in steps) for steps in steps_of(tw.torch.profile(fast, clip))) == 8


def small_vae(name):
    torch.manual_seed(0)
    options, frames, side = VAES[name]
    vae = getattr(pytest.importorskip("diffusers"), f"AutoencoderKL{name}")(**options).eval()
    return vae, torch.randn(1, 3, frames, side, side)


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("name", VAES)
@torch.no_grad()
def test_a_video_vae_encodes_and_decodes(name, tiled):
    vae, video = small_vae(name)
    side = video.shape[-1]
    if tiled:
        strides = (
            {"tile_overlap_factor_height": 0.5, "tile_overlap_factor_width": 0.5}
            if name == "CogVideoX"
            else {"tile_sample_stride_height": side // 2, "tile_sample_stride_width": side // 2}
        )
        vae.enable_tiling(tile_sample_min_height=side, tile_sample_min_width=side, **strides)
        video = torch.cat([video, video.flip(2)], -1)
    fast = tw.torch.optimize(vae)
    latents = vae.encode(video).latent_dist.mean
    assert_agree(fast.encode(video).latent_dist.mean, latents)
    assert_agree(fast.decode(latents).sample, vae.decode(latents).sample)
    kept = [entry for entry in tw.torch.report(fast) if "Conv" in entry.kind and entry.status != "replaced"]
    assert not kept


# Wan and CogVideoX decode in turns, and each turn has networks of its own.
@pytest.mark.parametrize(("name", "most"), [("Wan", 12), ("HunyuanVideo", 3), ("CogVideoX", 2), ("LTXVideo", 2)])
@torch.no_grad()
def test_a_decoder_is_a_few_networks_with_no_padding_or_scaling_of_its_own(name, most):
    vae, video = small_vae(name)
    networks = steps_of(tw.torch.profile(tw.torch.optimize(vae).decode, vae.encode(video).latent_dist.mean))
    assert len(networks) <= most
    assert not [line for lines in networks for line in lines if " pad " in line]
    if name in ("Wan", "LTXVideo"):
        assert not [line for lines in networks for line in lines if " multiply " in line or " activate " in line]


class LastFrames(nn.Module):
    def __init__(self, keep):
        super().__init__()
        self.first, self.second, self.keep = nn.Conv2d(4, 8, 3), nn.Conv3d(8, 8, 3), keep

    def forward(self, frames):
        video = self.first(frames).unsqueeze(0).permute(0, 2, 1, 3, 4)
        kept = self.keep(video[:, :, -2:])
        return kept, self.second(torch.cat([kept, video], 2))


@pytest.mark.parametrize("keep", [torch.clone, torch.relu])
@torch.no_grad()
def test_a_copy_of_the_last_frames_keeps_its_strides_and_stays_in_the_network(keep):
    model, frames = LastFrames(keep).eval(), torch.randn(5, 4, 12, 12)
    fast = tw.torch.optimize(model)
    for got, expected in zip(fast(frames), model(frames), strict=True):
        assert got.stride() == expected.stride()
        assert_agree(got, expected)
    assert len(steps_of(tw.torch.profile(fast, frames))) == 1


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8, 8, 3, 3))

    def forward(self, x):
        return functional.conv2d(x, self.weight, padding=1)


def blur(x):
    return functional.conv2d(x, torch.ones(8, 1, 3, 3) / 9, groups=8)


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Functional(), nn.Conv2d(8, 8, 1)

    def decode(self, x):
        return self.second(blur(self.first(x).relu()))


@torch.no_grad()
def test_functional_calls_fuse_under_another_entry_point():
    model, x = Coder().eval(), torch.randn(1, 8, 9, 9)
    fast = tw.torch.optimize(model)
    for each in fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), tw.torch.optimize(fast):
        assert_agree(each.decode(x), model.decode(x))
        (steps,) = steps_of(tw.torch.profile(each.decode, x))
        assert len(steps) == 3
        assert "activation" in steps[0]


@torch.no_grad()
def test_a_network_is_planned_again_only_when_something_has_changed(monkeypatch):
    model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
    fast, x, plans = tw.torch.optimize(model), torch.randn(1, 4, 9, 9), []
    plan = tw.Network
    tw.torch.optimize(model)(x)  # All models share the networks that copy an input and a result.
    monkeypatch.setattr(tw, "Network", lambda *args, **options: plans.append(1) or plan(*args, **options))
    for _ in range(6):
        assert_agree(fast(x), model(x))
    assert len(plans) == 2  # The second is for its tape.
    for each in model, fast:
        each[1].running_mean.numpy()[3] = 5
    assert_agree(fast(x), model(x))
    assert len(plans) == 3


@torch.no_grad()
def test_a_large_model_that_is_frozen_in_place_keeps_no_packed_weights():
    model = nn.Sequential(nn.Conv2d(4, 8, 3))
    model.register_parameter("spare", nn.Parameter(torch.empty(76, 100, 100, 100)))
    x = torch.randn(1, 4, 9, 9)
    for limit, keeps in (None, False), (1e6, True):
        fast = tw.torch.optimize(model, freeze=True, inplace=True, weight_memory=limit)
        assert (tw.torch.profile(fast, x).packed_nbytes > 0) == keeps


@torch.no_grad()
def test_convnext_is_one_network():
    models = pytest.importorskip("torchvision.models.convnext")
    model = models.ConvNeXt(
        [models.CNBlockConfig(16, 32, 1), models.CNBlockConfig(32, None, 1)], layer_scale=1.0
    ).eval()
    fast, x = tw.torch.optimize(model), torch.randn(2, 3, 32, 32)
    assert_agree(fast(x), model(x))
    assert len(tw.torch.profile(fast, x).tables) == 1


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 1)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)

    def encode(self, y):
        return self.encoder(y.flatten(2).transpose(1, 2), src_key_padding_mask=torch.arange(4)[None] > 1)

    def forward(self, x):
        return self.encode(self.conv(x))


class ResizingDetector(Detector):
    def forward(self, x):
        return self.encode(self.conv(functional.interpolate(x, size=(2, 2))))


class ConvolvingDetector(Detector):
    def forward(self, x):
        return self.encode(functional.conv2d(x, self.conv.weight))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("kind", [Detector, ResizingDetector, ConvolvingDetector])
@torch.no_grad()
def test_pytorchs_transformer_keeps_the_path_that_zeroes_padded_tokens(kind, fuse):
    model, x = kind().eval(), torch.randn(1, 8, 2, 2)
    assert_agree(tw.torch.optimize(model, fuse=fuse)(x), model(x))


def test_an_entry_point_looks_like_a_method():
    fast = tw.torch.optimize(Detector())
    assert (fast.encode.__name__, fast.encode.__qualname__, fast.encode.__self__) == ("encode", "Detector.encode", fast)


def test_freeze_does_not_cover_a_bias_that_is_an_input():
    class Steered(nn.Conv2d):
        def forward(self, x, bias):
            return functional.conv2d(x, self.weight, bias)

    model = Steered(8, 8, 3).eval()
    fast = tw.torch.optimize(model, freeze=True)
    with torch.inference_mode():
        x, bias = torch.randn(1, 8, 6, 6), torch.zeros(8)
        for _ in range(2):
            assert_agree(fast(x, bias.add_(3)), model(x, bias))


@torch.no_grad()
def test_stable_diffusions_vae():
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    vae = pytest.importorskip("diffusers").AutoencoderKL(**blocks, block_out_channels=(32, 64)).eval()
    x = torch.randn(2, 3, 24, 24)
    assert_agree(tw.torch.optimize(vae)(x).sample, vae(x).sample)


@pytest.mark.linux
@torch.no_grad()
def test_pretrained_resnet_50_on_photographs():
    """It downloads 100 MB from the Hugging Face Hub."""
    transformers, photographs = pytest.importorskip("transformers"), pytest.importorskip("skimage.data")
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    processor = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")
    names = "chelsea", "coffee", "astronaut", "rocket", "hubble_deep_field", "immunohistochemistry"
    images = processor([getattr(photographs, name)() for name in names], return_tensors="pt").pixel_values
    got, expected = tw.torch.optimize(model)(images).logits, model(images).logits
    assert_agree(got, expected)
    assert torch.equal(got.argmax(1), expected.argmax(1))
    assert "cat" in model.config.id2label[got[0].argmax().item()]
