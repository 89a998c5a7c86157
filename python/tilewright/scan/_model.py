"""A trained model's folder: checked without PyTorch, and loaded wherever its scans run."""

import gc
import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tilewright as tw
from tilewright.scan._cases import channel_count
from tilewright.scan._errors import ScanError, blaming

if TYPE_CHECKING:
    from tilewright.scan._segmenter import Segmenter


@contextmanager
def importing() -> Iterator[None]:
    """PyTorch and nnU-Net make many objects that stay. Searching them for garbage meanwhile takes a second."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@dataclass(frozen=True)
class Model:
    folder: Path
    folds: Sequence[str]
    checkpoint: str
    step: float
    mirror: bool

    def checkpoints(self) -> list[Path]:
        return [self.folder / f"fold_{fold}" / self.checkpoint for fold in self.folds]

    def _read(self, name: str) -> Any:
        with blaming(path := self.folder / name):
            return json.loads(path.read_bytes())

    def describe(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its dataset.json and plans.json. It raises a ScanError if a file of the model is missing."""
        if not self.folder.is_dir():
            raise ScanError(f"{self.folder}: there is no such model folder")
        dataset, plans = self._read("dataset.json"), self._read("plans.json")
        with blaming(self.folder / "dataset.json"):
            if not channel_count(dataset) or not dataset["file_ending"]:
                raise ValueError("it names no channel, or no file ending")
        for path in self.checkpoints():
            if not path.parent.is_dir():
                found = " ".join(sorted(each.name.removeprefix("fold_") for each in self.folder.glob("fold_*")))
                raise ScanError(f"{path.parent}: this fold is missing" + f"; choose with -f from {found}" * bool(found))
            if not path.is_file():
                found = " ".join(sorted(each.name for each in path.parent.glob("*.pth")))
                raise ScanError(
                    f"{path}: this checkpoint is missing" + f"; choose with -chk from {found}" * bool(found)
                )
        return dataset, plans

    @importing()
    def load(self, threads: int, shows_progress: bool = False, verbose: bool = False) -> "Segmenter":
        """With 0 threads it takes OpenMP's own count, as that was before PyTorch chose one."""
        tw.set_num_threads(threads or tw.get_num_threads())
        import torch

        from tilewright.scan._segmenter import Segmenter
        from tilewright.scan.nnunet import nnUNetPredictor

        torch.set_num_threads(tw.get_num_threads())
        predictor = nnUNetPredictor(
            self.step, use_mirroring=self.mirror, verbose_preprocessing=verbose, allow_tqdm=shows_progress
        )
        damaged = [f"{path} is damaged" for path in self.checkpoints() if not zipfile.is_zipfile(path)]
        with blaming(damaged[0] if damaged else f"{self.folder}: the model cannot be loaded"):
            predictor.initialize_from_trained_model_folder(str(self.folder), list(self.folds), self.checkpoint)
            return Segmenter(predictor)
