"""optimize on single convolutions, and on the model packages' networks."""

import pytest

import tilewright as tw
from torch_support import (
    THIRD_PARTY_WARNINGS,
    Net,
    SmallUNet,
    assert_same,
    check,
    conv,
    details,
    falls_back,
    nn,
    noise,
    randomized,
    torch,
)

pytestmark = THIRD_PARTY_WARNINGS

LAYERS = {
    "plain": lambda: nn.Conv3d(4, 6, 3),
    "strided": lambda: nn.Conv3d(4, 6, (3, 2, 1), (2, 1, 3), (1, 0, 2), bias=False),
    "dilated groups": lambda: nn.Conv3d(4, 6, 3, padding=2, dilation=(1, 2, 3), groups=2),
    "depthwise": lambda: nn.Conv3d(4, 4, 3, padding="valid", groups=4),
    "same": lambda: nn.Conv3d(4, 6, (2, 3, 4), padding="same", dilation=(1, 2, 1)),
    "reflect": lambda: nn.Conv3d(4, 6, 3, padding=(1, 2, 0), padding_mode="reflect"),
    "replicate": lambda: nn.Conv3d(4, 6, (2, 3, 4), padding="same", padding_mode="replicate"),
    "circular": lambda: nn.Conv3d(4, 6, 3, 2, (0, 1, 2), padding_mode="circular"),
    "transposed": lambda: nn.ConvTranspose3d(4, 6, 2, 2),
    "transposed groups": lambda: nn.ConvTranspose3d(4, 6, 3, (2, 1, 3), (1, 0, 2), (1, 0, 2), 2, dilation=(1, 2, 1)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    layer, x = randomized(LAYERS[name]()), noise(2, 4, 6, 7, 8)
    check(layer, x)
    check(layer, x[0])
    model = randomized(nn.Sequential(conv(), layer, nn.BatchNorm3d(layer.out_channels), nn.ReLU()))
    assert "BatchNorm, activation" in details(check(model, x))["1"]
    assert "with" not in details(check(model, x, fuse=False))["1"]


@pytest.mark.parametrize("batch", [(2,), ()])
def test_output_size(batch):
    model = Net(lambda m, x: m.up(x, output_size=[*batch, 4, 8, 7, 8]), up=nn.ConvTranspose3d(4, 4, 3, 2, 1))
    check(model, noise(*batch, 4, 4, 4, 4))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("weights", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize("norm", [nn.Identity(), nn.BatchNorm3d(4), nn.GroupNorm(2, 4), nn.InstanceNorm3d(4)])
def test_the_result_has_the_strides_of_pytorch(norm, layout, weights, fuse):
    model = randomized(nn.Sequential(conv(), norm, nn.ReLU())).to(memory_format=weights)
    x = noise(2, 4, 5, 6, 7).to(memory_format=layout)
    assert check(model, x, fuse=fuse)(x).stride() == model(x).stride()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 2e-2), (torch.float16, 3e-3)])
def test_half_types(dtype, tolerance):
    check(SmallUNet().to(dtype), noise(1, 2, 4, 6, 8).to(dtype), tolerance=tolerance)


def test_input_sizes_may_change():
    model = SmallUNet()
    fast = tw.torch.optimize(model)
    for shape in [(1, 2, 4, 4, 4), (3, 2, 8, 2, 6), (1, 2, 16, 18, 20), (1, 2, 4, 4, 4)]:
        assert_same(fast(noise(*shape)), model(noise(*shape)))


class Doubling(nn.Conv3d):
    def forward(self, x):
        return 2 * super().forward(x)


class Standardizing(nn.Conv3d):
    def _conv_forward(self, x, weight, bias):
        return super()._conv_forward(x, weight - weight.mean(), bias)


class OnlyBuilt(nn.Conv3d):
    def __init__(self):
        super().__init__(4, 4, 1)


def test_subclasses_with_their_own_forward_are_watched():
    patched = conv()
    patched.forward = torch.sin
    model = randomized(nn.Sequential(OnlyBuilt(), Doubling(4, 4, 1), Standardizing(4, 4, 1), patched, conv()))
    report = list(tw.torch.report(check(model, noise(1, 4, 3, 4, 5))))
    assert [entry.status for entry in report] == ["replaced", "replaced", "replaced", "kept", "replaced"]
    assert [entry.detail for entry in report[2:4]] == [
        "the convolutions that its forward calls",
        "it has its own forward",
    ]


@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm, nn.utils.spectral_norm])
def test_computed_weights(wrap):
    model = nn.Sequential(wrap(conv()), nn.BatchNorm3d(4)).eval()
    fast = check(model, noise(1, 4, 3, 4, 5))
    fast.load_state_dict(randomized(model).state_dict())
    assert_same(fast(noise(1, 4, 3, 4, 5)), model(noise(1, 4, 3, 4, 5)))


def test_a_lazy_layer_is_kept():
    with falls_back("lazy"):
        fast = tw.torch.optimize(nn.Sequential(nn.LazyConv3d(4, 1)))
    assert "lazy" in details(fast)["0"]


def test_an_empty_batch():
    with falls_back("empty"):
        assert tw.torch.optimize(nn.Sequential(conv(), nn.ReLU()))(noise(0, 4, 3, 4, 5)).shape == (0, 4, 3, 4, 5)


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 3, 5, 5, 5), "to have 4 channels"), ((1, 4, 2, 5, 5), "Kernel size"), ((4, 5), "5D")]
)
def test_a_wrong_input_gets_the_error_of_pytorch(shape, message):
    with pytest.raises(RuntimeError, match=message):
        tw.torch.optimize(nn.Sequential(nn.Conv3d(4, 4, 3)))(noise(*shape))


def nnunet(name, **options):
    nets = pytest.importorskip("dynamic_network_architectures.architectures.unet")
    norm = {"norm_op": nn.InstanceNorm3d, "norm_op_kwargs": {"affine": True}}
    activation = {"nonlin": nn.LeakyReLU, "nonlin_kwargs": {"inplace": True}}
    net = getattr(nets, name)(
        1, 3, (8, 16, 24), nn.Conv3d, 3, (1, 2, 2), 2, 3, 2, True, **norm, **activation, **options
    )
    return randomized(net)


def test_every_pass_of_nnunet_is_fused():
    model, x = nnunet("PlainConvUNet"), noise(2, 1, 8, 12, 16)
    fast = check(model, x)
    found = details(fast)
    assert found["encoder.stages.0.0.convs.1.conv"] == "conv3d with input activation, input norm, statistics"
    assert found["decoder.transpconvs.0"] == "conv_transpose3d with concatenation"
    model.decoder.deep_supervision = fast.decoder.deep_supervision = True
    assert_same(fast(x), model(x))
    assert_same(fast.encoder(x), model.encoder(x))


def test_residual_nnunet():
    check(nnunet("ResidualEncoderUNet", deep_supervision=True), noise(1, 1, 8, 12, 16))


MONAI_NETS = {
    "SegResNet": {"dropout_prob": 0.2},
    "UNet": {"spatial_dims": 3, "channels": (4, 8, 16), "strides": (2, 2), "num_res_units": 2},
    "BasicUNet": {"features": (4, 4, 8, 8, 8, 4)},
    "AttentionUnet": {"spatial_dims": 3, "channels": (4, 8, 16), "strides": (2, 2)},
    "DenseNet": {"spatial_dims": 3, "init_features": 8, "growth_rate": 4, "block_config": (3, 2)},
}


@pytest.mark.parametrize("name", MONAI_NETS)
def test_monai(name):
    nets = pytest.importorskip("monai.networks.nets")
    check(randomized(getattr(nets, name)(in_channels=1, out_channels=2, **MONAI_NETS[name])), noise(1, 1, 32, 32, 32))


@pytest.mark.parametrize("fuse", [True, False])
def test_monai_metadata_reaches_the_result(fuse):
    monai = pytest.importorskip("monai")
    x = monai.data.MetaTensor(noise(1, 4, 4, 6, 8), affine=2 * torch.eye(4))
    model = Net(lambda m, x: x + (y := m.norm(m.a(x))) * y.affine[0, 0], a=conv(), norm=nn.GroupNorm(2, 4))
    fast = check(model, x, fuse=fuse)
    assert torch.equal(fast(x).affine, x.affine)
    assert ("statistics" in details(fast)["a"]) == fuse
    assert torch.equal(check(SmallUNet(), x[:, :2], fuse=fuse)(x[:, :2]).affine, x.affine)


def test_video_resnet():
    resnet = pytest.importorskip("torchvision.models.video.resnet")
    makers = [resnet.Conv3DSimple, resnet.Conv2Plus1D, resnet.Conv3DNoTemporal, resnet.Conv3DNoTemporal]
    model = randomized(resnet.VideoResNet(resnet.BasicBlock, makers, [1] * 4, resnet.BasicStem))
    found = details(check(model, noise(1, 3, 4, 32, 32)))
    assert found["layer1.0.conv2.0"] == "conv3d with BatchNorm, activation, residual"
