"""Which replacement a Swin block gets."""

from collections.abc import Callable

from torch import nn

from tilewright.torch._modules import short_name
from tilewright.torch._settings import Settings
from tilewright.torch._swin_block import Probed, UnfitError
from tilewright.torch._swin_libraries import Monai, MonaiStage, OlderTransformers, Timm, Torchvision, Transformers
from tilewright.torch._swin_version2 import Timm2, Torchvision2, Transformers2


def _transformers(module: nn.Module, name: str, settings: Settings) -> Probed:
    return (OlderTransformers if hasattr(module.attention, "self") else Transformers)(module, name, settings)


_REPLACEMENTS: dict[str, Callable[[nn.Module, str, Settings], Probed]] = {
    "timm.SwinTransformerBlock": Timm,
    "torchvision.SwinTransformerBlock": Torchvision,
    **{f"transformers.{family}Layer": _transformers for family in ("Swin", "DonutSwin", "MaskFormerSwin")},
    "timm.SwinTransformerV2Block": Timm2,
    "torchvision.SwinTransformerBlockV2": Torchvision2,
    **{f"transformers.{family}Layer": Transformers2 for family in ("Swinv2", "Swin2SR")},
    "monai.SwinTransformerBlock": Monai,
    "monai.BasicLayer": MonaiStage,
}


def swin_replacement(module: nn.Module, name: str, settings: Settings) -> Probed | None:
    """None for a module that is no Swin block. Raises UnfitError for one that must stay as it is."""
    cls = type(module)
    if short_name(cls) not in _REPLACEMENTS:
        if "Swin" in cls.__name__ and cls.__name__.removesuffix("V2").endswith(("Block", "Layer")):
            raise UnfitError("it is not a block of timm, Transformers, torchvision or MONAI")
        if any(short_name(base) in _REPLACEMENTS for base in cls.__mro__):
            raise UnfitError("it is a subclass, which may compute something else")
        return None
    if "forward" in vars(module):
        raise UnfitError("it has its own forward")
    try:
        replacement: Probed = _REPLACEMENTS[short_name(cls)](module, name, settings)
        replacement.verify()
    except (AttributeError, IndexError, TypeError) as error:
        raise UnfitError(f"it is not built as Tilewright expects ({error})") from None
    return replacement
