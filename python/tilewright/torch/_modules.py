"""What can be told of a module without calling it."""

from torch import nn

#: By short_name(). In eval mode they return their input.
IDLE_AT_INFERENCE = (
    *("torch.Identity", "torch.Dropout", "timm.DropPath", "monai.DropPath"),
    *("torchvision.StochasticDepth", "transformers.DonutDropPath", "transformers.MaskFormerDropPath"),
    *(f"transformers.{family}DropPath" for family in ("Swin", "Swinv2", "Swin2SR", "DonutSwin", "MaskFormerSwin")),
)

GLOBAL_HOOKS = nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks


def short_name(cls: type) -> str:
    """The package and the class, since libraries move classes between their modules."""
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or GLOBAL_HOOKS[0] or GLOBAL_HOOKS[1])
