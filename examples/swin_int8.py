"""Calibrates a pretrained Swin on some photographs, and compares int8 with float on others.

    pip install '.[torch]' transformers torchvision scikit-image scikit-learn
    python examples/swin_int8.py

The exit status is 1 if a block's cosine similarity is below 0.999 on any photograph.
"""

import argparse
from typing import Any

import skimage.data
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoImageProcessor, AutoModelForImageClassification

import tilewright as tw

CALIBRATION = ("astronaut", "coffee", "china.jpg", "camera", "gravel", "retina")
EVALUATION = (
    *("chelsea", "rocket", "flower.jpg", "hubble_deep_field", "immunohistochemistry", "coins", "brick", "clock"),
    *("grass", "moon", "cell", "page", "text"),
)
LEAST_COSINE = 0.999


def photographs(names: tuple[str, ...], processor: Any) -> Tensor:
    arrays = [load_sample_image(name) if name.endswith(".jpg") else getattr(skimage.data, name)() for name in names]
    return processor([Image.fromarray(array).convert("RGB") for array in arrays], return_tensors="pt").pixel_values


def cosines(a: Tensor, b: Tensor) -> Tensor:
    """One for each photograph."""
    return functional.cosine_similarity(a.flatten(1).double(), b.flatten(1).double())


def compare_blocks(model: nn.Module, fast: nn.Module, images: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
    """Gives each int8 block the float model's input to it. The cosines are of its result, and of what it adds."""
    names = {model.get_submodule(each.name): each.name for each in tw.torch.report(fast) if "int8" in each.detail}
    found = {}

    def compare(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        x, expected, got = args[0], result[0], fast.get_submodule(names[block])(*args, **kwargs)[0]
        found[names[block]] = cosines(got, expected), cosines(got - x, expected - x)

    hooks = [block.register_forward_hook(compare, with_kwargs=True) for block in names]
    model(images)
    for hook in hooks:
        hook.remove()
    return found


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="microsoft/swin-tiny-patch4-window7-224", help="a hub name or a folder")
    name = parser.parse_args().model
    model, processor = AutoModelForImageClassification.from_pretrained(name), AutoImageProcessor.from_pretrained(name)
    images = photographs(EVALUATION, processor)
    fast = tw.torch.optimize(model, calibration=[photographs(CALIBRATION, processor)])
    if not (blocks := compare_blocks(model, fast, images)):
        raise SystemExit(f"{name} has no Swin block that Tilewright can run.")

    print(f"Calibrated on {len(CALIBRATION)} photographs. The least cosine similarity on {len(images)} others:")
    print(f"{'block':36}  result   what it adds")
    for block, (result, added) in blocks.items():
        print(f"{block:36}  {result.min():.5f}  {added.min():.5f}")
    expected, got, floats = model(images).logits, fast(images).logits, tw.torch.optimize(model)(images).logits
    whole, same = cosines(got, expected), (got.argmax(1) == expected.argmax(1)).sum()
    print(f"Whole model in int8: the logits' cosine is {whole.min():.5f} at least, and {whole.mean():.5f} on average.")
    print(f"The top class is the same on {same} of {len(images)} photographs.")
    print(f"Whole model in float32: the logits differ by {(floats - expected).norm() / expected.norm():.0e}.")
    if not all(result.min() >= LEAST_COSINE for result, _ in blocks.values()):
        raise SystemExit(f"A block is below {LEAST_COSINE}.")


if __name__ == "__main__":
    main()
