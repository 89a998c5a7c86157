"""Segments an MRI volume with MONAI's sliding-window inference, before and after optimize, and draws both results.

    pip install '.[torch]' monai matplotlib
    python examples/segment_mri.py segmentation.png

No trained model ships with these packages, so a small SegResNet is first taught to sort the smoothed scan into three
bands of brightness. That shows the speed and the agreement; it is no clinical segmentation.
"""

import argparse
import time
from importlib.resources import files
from pathlib import Path

import nibabel
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional

import tilewright as tw

# MONAI 1.6 cannot be imported without this decorator, which PyTorch 2.16 has removed.
vars(torch.jit).setdefault("interface", lambda cls: cls)
from monai.inferers import sliding_window_inference  # noqa: E402
from monai.networks.nets import SegResNet  # noqa: E402

WINDOW = (24, 64, 64)
TRAINING_PATCH = (8, 32, 32)


def read_scan() -> Tensor:
    """The functional brain scan that nibabel ships, as two frames of [1,24,96,128] scaled to about 0 to 1."""
    image = nibabel.load(str(files("nibabel") / "tests/data/example4d.nii.gz"))
    frames = torch.from_numpy(image.get_fdata().T).float().contiguous()[:, None]
    return frames / frames.quantile(0.995)


def train(frame: Tensor, steps: int) -> nn.Module:
    torch.manual_seed(0)
    model = SegResNet(init_filters=16, out_channels=3, blocks_down=(1, 1, 1), blocks_up=(1, 1), norm="batch")
    labels = torch.bucketize(functional.avg_pool3d(frame, 3, 1, 1), torch.tensor([0.25, 0.66]))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        corners = [
            [torch.randint(n - p + 1, ()) for n, p in zip(frame.shape[1:], TRAINING_PATCH, strict=True)]
            for _ in range(4)
        ]
        boxes = [(0, *(slice(c, c + p) for c, p in zip(corner, TRAINING_PATCH, strict=True))) for corner in corners]
        x, y = (torch.stack([volume[box] for box in boxes]) for volume in (frame, labels))
        optimizer.zero_grad()
        functional.cross_entropy(model(x[:, None]), y).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.inference_mode()
def segment(model: nn.Module, frame: Tensor) -> tuple[Tensor, float]:
    """The scores of each class, and the seconds of the faster of two runs."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        scores = sliding_window_inference(frame[None], WINDOW, 1, model, overlap=0.5, mode="gaussian")
        seconds.append(time.perf_counter() - start)
    return scores[0], min(seconds)


def draw(frame: Tensor, panels: dict[str, Tensor], caption: str, path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    middle = frame.shape[1] // 2
    for axes, (title, labels) in zip(figure.subplots(1, 3), {"Scan": None, **panels}.items(), strict=True):
        axes.imshow(frame[0, middle], cmap="gray", origin="lower", vmax=1)
        if labels is not None:
            axes.imshow(labels[middle], origin="lower", vmin=0, vmax=2, alpha=0.6 * (labels[middle] > 0).numpy())
        axes.set(title=title, xlim=(24, 104), xticks=[], yticks=[])
    figure.supxlabel(caption, fontsize=10)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", type=Path, help="the image file to write")
    parser.add_argument("--steps", type=int, default=150, help="of training")
    arguments = parser.parse_args()
    if not arguments.picture.parent.is_dir():
        parser.error(f"there is no folder for {arguments.picture}")

    known, unseen = read_scan()
    model = train(known, arguments.steps)
    fast = tw.torch.optimize(model)
    (before, slow_seconds), (after, fast_seconds) = segment(model, unseen), segment(fast, unseen)

    error = (after - before).norm() / before.norm()
    changed = (after.argmax(0) != before.argmax(0)).sum()
    caption = f"The scores differ by {error:.0e} (relative L2); {changed} of {unseen.numel()} voxels change class."
    panels = {f"PyTorch, {slow_seconds:.2f} s": before.argmax(0), f"Optimised, {fast_seconds:.2f} s": after.argmax(0)}
    draw(unseen, panels, caption, arguments.picture)
    print(tw.torch.report(fast), *panels, caption, sep="\n")
    best, second = before.topk(2, dim=0).values
    is_tie = best - second < 1e-4 * before.abs().max()
    if not error <= 1e-4 or (after.argmax(0) != before.argmax(0))[~is_tie].any():
        raise SystemExit("The scores differ by more than 1e-4, or a label differs that is not a tie.")


if __name__ == "__main__":
    main()
