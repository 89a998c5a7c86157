"""The networks of the model family, with the same weights in every process.

As a program, `memory|export NETWORK FORM SHAPE...` prints the peak memory of one form, or writes FORM.onnx.
"""

import copy
import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from bench.case import Shape
from bench.workers.serve import Job


def build(name: str) -> Any:
    """Each package is imported only for its own network, so that it counts in no other's memory."""
    torch.manual_seed(0)
    match name:
        case "nnunet" | "resenc" | "nnunet-2d":
            from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet

            common = {
                "input_channels": 1,
                "n_stages": 6,
                "features_per_stage": (32, 64, 128, 256, 320, 320),
                "conv_op": nn.Conv3d,
                "kernel_sizes": 3,
                "strides": (1, 2, 2, 2, 2, 2),
                "num_classes": 3,
                "conv_bias": True,
                "norm_op": nn.InstanceNorm3d,
                "norm_op_kwargs": {"affine": True},
                "nonlin": nn.LeakyReLU,
                "nonlin_kwargs": {"inplace": True},
            }
            if name == "nnunet-2d":
                common |= {
                    "n_stages": 8,
                    "features_per_stage": (32, 64, 128, 256, *[512] * 4),
                    "strides": (1, *[2] * 7),
                }
                common |= {"conv_op": nn.Conv2d, "norm_op": nn.InstanceNorm2d}
            if name != "resenc":
                network = PlainConvUNet(**common, n_conv_per_stage=2, n_conv_per_stage_decoder=2)
            else:
                network = ResidualEncoderUNet(
                    **common, n_blocks_per_stage=(1, 3, 4, 6, 6, 6), n_conv_per_stage_decoder=1
                )
        case "segresnet" | "swinunetr" | "unetr":
            from monai.networks.nets import UNETR, SegResNet, SwinUNETR

            constructor = {"segresnet": SegResNet, "swinunetr": SwinUNETR, "unetr": partial(UNETR, img_size=96)}[name]
            network = constructor(in_channels=1, out_channels=2)
        case "r3d-18":
            from torchvision.models.video import r3d_18

            network = r3d_18()
        case "vnet" | "highresnet" | "mednext":
            from monai.networks.nets import HighResNet, MedNeXtS, VNet

            sizes = {"spatial_dims": 3, "in_channels": 1, "out_channels": 2}
            network = {"vnet": VNet, "highresnet": HighResNet, "mednext": MedNeXtS}[name](**sizes)
        case "x3d-s":
            from pytorchvideo.models.x3d import create_x3d

            network = create_x3d(input_clip_length=13, input_crop_size=160, head_activation=None)
        case "swin-t":
            from timm import create_model

            network = create_model("swin_tiny_patch4_window7_224")
        case "resnet-50" | "mobilenet-v2" | "convnext-t" | "swin2-t":
            from torchvision.models import get_model

            names = {"resnet-50": "resnet50", "convnext-t": "convnext_tiny", "swin2-t": "swin_v2_t"}
            network = get_model(names.get(name, "mobilenet_v2"))
        case "swin2sr":
            from transformers import Swin2SRConfig, Swin2SRForImageSuperResolution

            network = Swin2SRForImageSuperResolution(Swin2SRConfig())
        case "bert":
            from transformers import BertConfig, BertModel

            network = BertModel(BertConfig(), add_pooling_layer=False).encoder
            network.register_forward_hook(lambda module, inputs, result: result[0])
        case "sd-decoder":
            from diffusers import AutoencoderKL

            blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
            vae = AutoencoderKL(**blocks, block_out_channels=(128, 256, 512, 512), layers_per_block=2)
            network = nn.Sequential(vae.post_quant_conv, vae.decoder)
        case "Wan" | "HunyuanVideo" | "CogVideoX" | "LTXVideo":
            import diffusers

            network = getattr(diffusers, f"AutoencoderKL{name}")()
        case _:
            raise ValueError(f"no network is named {name}")
    return network.eval()


def calibration(shape: Shape) -> list[Any]:
    """Drawn as the timed input is, but other values."""
    return [2 * torch.rand(shape, generator=torch.Generator().manual_seed(seed)) - 1 for seed in range(4)]


def pytorch_forms(job: Job) -> list[str]:
    """The first is the network as it was built."""
    if "int8" not in job.options:
        return ["float32", *["channels-last"] * (job["x"].ndim > 3)]
    return ["float32", "dynamic-int8", *["bfloat16"] * torch.ops.mkldnn._is_mkldnn_bf16_supported()]


def prepare(network: Any, form: str) -> Callable[[Any], Any]:
    """A function from a dense float32 input to a dense float32 result."""
    match form:
        case "channels-last":
            volumes = any(isinstance(module, nn.Conv3d) for module in network.modules())
            layout = torch.channels_last_3d if volumes else torch.channels_last
            network = copy.deepcopy(network).to(memory_format=layout)
            return lambda x: network(x.contiguous(memory_format=layout)).contiguous()
        case "bfloat16":
            network = copy.deepcopy(network).bfloat16()
            return lambda x: network(x.bfloat16()).float()
        case "dynamic-int8":
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # It is deprecated, but eager mode has no other.
                # With one scale for a whole weight, Swin-T's result is a fifth off.
                per_channel = torch.ao.quantization.per_channel_dynamic_qconfig
                network = torch.ao.quantization.quantize_dynamic(network, {nn.Linear: per_channel})
        case "optimized":
            import tilewright.torch

            network = tilewright.torch.optimize(network, freeze=True, inplace=True)  # Only its memory is measured.
    return lambda x: network(x)


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


def print_peak_memory(name: str, form: str, shape: Shape) -> None:
    run = prepare(build(name), form)
    with torch.inference_mode():
        for _ in range(2):
            run(torch.rand(shape))
    print(peak_bytes())


def export(name: str, form: str, shape: Shape) -> None:
    """The int8 forms are made from float32.onnx, by ONNX Runtime's tools. They cover the products with a weight."""
    if form == "float32":
        with torch.no_grad():
            names = {"input_names": ["x"], "output_names": ["y"]}
            torch.onnx.export(
                nn.Sequential(build(name)).eval(), (torch.rand(shape),), "float32.onnx", dynamo=False, **names
            )
        return
    from onnxruntime import quantization

    quantization.quant_pre_process("float32.onnx", "prepared.onnx", skip_symbolic_shape=True)
    common = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "extra_options": {"MatMulConstBOnly": True}}
    if form == "dynamic-int8":
        quantization.quantize_dynamic("prepared.onnx", f"{form}.onnx", **common)
        return
    import onnx

    graph = onnx.load("prepared.onnx").graph
    weights = {tensor.name for tensor in graph.initializer}
    products = [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    batches = iter({"x": x.numpy()} for x in calibration(shape))
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        "prepared.onnx", f"{form}.onnx", reader, activation_type=unsigned, nodes_to_quantize=products, **common
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    command, network_name, network_form, *extents = sys.argv[1:]
    {"memory": print_peak_memory, "export": export}[command](network_name, network_form, tuple(map(int, extents)))
