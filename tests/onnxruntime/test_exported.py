"""Other packages' networks, through both of PyTorch's exporters, against PyTorch in float64."""

import re
import warnings

import pytest
import torch
from onnx_support import Ours, assert_same
from torch import nn

import tilewright.scan._jit  # noqa: F401

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from dynamic_network_architectures.architectures.unet import ResidualEncoderUNet
    from monai.networks.nets import SegResNet, SwinUNETR, UNet
    from torchvision.models import resnet18
    from torchvision.models.video import r3d_18


def nnunet():
    norm = {"norm_op": nn.InstanceNorm3d, "norm_op_kwargs": {"affine": True}, "nonlin": nn.LeakyReLU}
    return ResidualEncoderUNet(1, 3, (8, 16, 32), nn.Conv3d, 3, (1, 2, 2), 1, 3, 1, conv_bias=True, **norm)


def mixed():
    activations = nn.GELU(), nn.SiLU(), nn.Hardswish(), nn.ELU(), nn.ReLU6()
    layers = [
        layer for each in activations for layer in (nn.Conv3d(16, 16, 3, padding=1, padding_mode="reflect"), each)
    ]
    return nn.Sequential(nn.Conv3d(1, 16, 3), *layers, nn.Upsample(scale_factor=2), nn.Conv3d(16, 2, 3), nn.Softmax(1))


#: With the shape of an input, and whether its axes may be free.
NETWORKS = {
    "nnunet": (nnunet, (1, 1, 16, 16, 16), True),
    "segresnet": (lambda: SegResNet(blocks_down=(1, 1), blocks_up=(1,)), (1, 1, 16, 16, 16), True),
    "unet": (lambda: UNet(3, 1, 2, (16, 32), (2,), num_res_units=1), (1, 1, 32, 32, 32), True),
    "mixed": (mixed, (1, 1, 16, 16, 16), True),
    "r3d": (r3d_18, (1, 3, 4, 32, 32), False),
    "resnet": (resnet18, (1, 3, 64, 64), False),
}


def exported(network, x, path, dynamo, free=False, opset=None):
    axes = range(2, x.ndim) if free else ()
    if dynamo:
        how = {"dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.AUTO),), "verbose": False}
    else:
        how = {"dynamic_axes": {"x": {axis: f"side{axis}" for axis in axes}}, "opset_version": opset}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network, (x,), path, input_names=["x"], dynamo=dynamo, **how)
    return path


def check(ours, network, x):
    with torch.no_grad():
        expected = network.double()(x.double()).float().numpy()
    assert_same(ours.run({"x": x.numpy()}), [expected], 1e-4)


def built(build):
    torch.manual_seed(0)
    network = build().eval()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1)
    return network


@pytest.mark.parametrize("exporter", ["dynamo", "TorchScript", "TorchScript, operator set 17"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_claimed_whole(capfd, tmp_path, name, exporter):
    build, shape, free = NETWORKS[name]
    network, x, is_old = built(build), torch.randn(shape), exporter.endswith("17")
    free &= not is_old and (name, exporter) != ("nnunet", "dynamo")  # PyTorch cannot export that one.
    path = exported(network, x, tmp_path / "net.onnx", exporter == "dynamo", free, 17 if is_old else None)
    ours = Ours(capfd, path, severity=0)
    assert (ours.claimed, ours.parts) == (ours.nodes, 1), re.findall("Tilewright leaves.*", ours.log)
    check(ours, network, x)
    # A norm that is not recognised would come with copies, to join its axes. An output may need one.
    assert len(re.findall(r"\d +copy", capfd.readouterr().err)) <= 1
    if free:
        check(ours, network, torch.randn(*shape[:2], 24, 16, 32))


@pytest.mark.parametrize("dynamo", [False, True])
def test_swin_unetr(capfd, tmp_path, dynamo):
    network, x = built(lambda: SwinUNETR(1, 2, feature_size=12, depths=(2, 1, 1, 1))), torch.randn(1, 1, 64, 32, 32)
    ours = Ours(capfd, exported(network, x, tmp_path / "net.onnx", dynamo))
    assert "leaves Conv" not in ours.log
    check(ours, network, x)
