"""Whole networks, as their own packages build them, with random weights. workers/networks.py has the constructors."""

from collections.abc import Sequence
from dataclasses import replace

from bench.case import Case, Family, Shape, Target, Tensor

CONTENDERS = ("pytorch", "tilewright-torch", "onnxruntime", "openvino", "openvino-default")
FROZEN = ("tilewright-frozen",)
COMPILERS = ("tilewright-backend", "tilewright-compiled", "tilewright-exported")


def network(name: str, x: Shape, y: Shape, variant: str = "", others: Sequence[str] = (), **options: int) -> Case:
    return Case(
        f"model/{name}{variant}/f32",
        "model",
        {"x": Tensor("float32", x)},
        Tensor("float32", y),
        "pytorch",
        (*CONTENDERS, "tilewright-onnx", *others, *(COMPILERS if len(x) == 5 else ())),
        {"network": name, **options},
        tolerance=1e-4,
        effort=40,
        plain_environment=True,
    )


def cases() -> list[Case]:
    result = [
        network("nnunet", (1, 1, 128, 128, 128), (1, 3, 128, 128, 128), others=("tilewright-malloc",), memory=1),
        network("resenc", (1, 1, 128, 128, 128), (1, 3, 128, 128, 128)),
        network("segresnet", (1, 1, 96, 96, 96), (1, 2, 96, 96, 96)),
        network("swinunetr", (1, 1, 96, 96, 96), (1, 2, 96, 96, 96)),
        network("unetr", (1, 1, 96, 96, 96), (1, 2, 96, 96, 96)),
        network("r3d-18", (1, 3, 16, 112, 112), (1, 400)),
    ]
    others = [network(name, (1, 1, 64, 64, 64), (1, 2, 64, 64, 64)) for name in ("vnet", "highresnet", "mednext")]
    others.append(network("x3d-s", (1, 3, 13, 160, 160), (1, 400)))
    result += [replace(case, contenders=CONTENDERS[:2]) for case in others]
    result += [
        network("nnunet-2d", (1, 1, 512, 512), (1, 3, 512, 512)),
        network("sd-decoder", (1, 4, 32, 32), (1, 3, 256, 256)),
        network("resnet-50", (1, 3, 224, 224), (1, 1000), others=FROZEN),
        network("bert", (1, 128, 768), (1, 128, 768)),
    ]
    for batch in (1, 8):
        floats = network("swin-t", (batch, 3, 224, 224), (batch, 1000), f"/batch{batch}", FROZEN)
        # The rivals may take any precision here, so OpenVINO's default is one of its routes.
        int8 = replace(
            floats,
            name=floats.name.replace("f32", "int8"),
            contenders=(*CONTENDERS[:-1], *FROZEN, "openvino-nncf"),
            options={**floats.options, "int8": 1},
            tolerance=0.05,
            baseline=floats,
        )
        result += [floats, int8]
    return result


MODEL = Family(
    "model",
    "Whole models",
    cases,
    (
        Target("nnU-Net against PyTorch", "nnunet/", "speedup over PyTorch", each=2.5),
        Target("nnU-Net against OpenVINO and ONNX Runtime", "nnunet/", "speedup over runtimes", each=3.5),
        Target("nnU-Net against itself with a tuned malloc", "nnunet/", "slowdown against tuned malloc", each=1.05),
        Target("nnU-Net's peak memory against PyTorch's", "nnunet/", "memory against PyTorch", each=0.75),
        Target("The other 3-D networks against the best rival", "resenc|segresnet|unetr|r3d", each=1.5),
        Target(
            "Compiled and exported against optimize",
            "nnunet/|resenc|segresnet|unetr|r3d",
            "slowdown when compiled",
            each=1.1,
        ),
        Target("VNet, HighResNet and MedNeXt against PyTorch", "vnet|highres|mednext", each=2.5),
        Target("X3D-S against PyTorch", "x3d", each=1.3),
        Target("2-D nnU-Net and Stable Diffusion's decoder against the best rival", "nnunet-2d|sd-dec", each=1.5),
        Target("ResNet-50 against the best rival", "resnet-50", each=1),
        Target("The provider, on 3-D networks", "nnunet/|segresnet|r3d", "provider's speedup", each=3),
        Target("The provider against optimize", "nnunet/|segresnet|r3d", "provider's slowdown", each=1.1),
        Target("The provider, on SwinUNETR", "swinunetr", "provider's speedup", each=2),
        Target("The provider, on other models", "resnet-50|swin-t.*f32|bert", "provider's speedup", each=0.97),
        Target("Swin-T in float32 against PyTorch", "swin-t.*f32", "speedup over PyTorch", each=1.5),
        Target("Swin-T, frozen, in float32 against OpenVINO", "swin-t.*f32", "frozen speedup over OpenVINO", each=1.2),
        Target("Swin-T, frozen, in int8 against OpenVINO", "int8", "frozen speedup over OpenVINO", each=1.3),
        Target("Swin-T in int8 against PyTorch in float32", "int8", "model's speedup over baseline", each=4),
        Target("Swin-T in int8 against any rival in any precision", "int8", each=1.3),
    ),
)
