"""Shared by the tests of tilewright.torch. Importing it skips them where PyTorch is missing."""

import contextlib
import copy
import gc
import importlib
import sys
from collections import Counter

import pytest
import safetensors

import tilewright as tw

torch = pytest.importorskip("torch")
importlib.import_module("tilewright.torch")
nn = torch.nn
functional = torch.nn.functional

# MONAI cannot be imported without this decorator, which went with TorchScript in PyTorch 2.16.
vars(torch.jit).setdefault("interface", lambda cls: cls)

#: That version keeps TorchScript, but no longer under these public names.
script, trace = torch.jit._script.script, torch.jit._trace.trace

#: PyTorch and the model libraries warn of their own deprecations.
THIRD_PARTY_WARNINGS = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def noise(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def randomized(model, seed=0):
    """Norms start as the identity, and biases as zero, either of which would hide a mistake."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if not tensor.is_floating_point() or name.endswith("attn_mask"):
                continue
            values = torch.randn(tensor.shape, generator=generator)
            if name.endswith("running_var"):
                values = values.abs() + 0.5
            elif tensor.ndim == 1:
                values = 0.3 * values + name.endswith("weight")
            elif not name.endswith("bias_table"):
                values /= tensor[0].numel() ** 0.5
            tensor.copy_(values)
    return model.eval()


def error(got, expected):
    return ((got.double() - expected.double()).norm() / expected.double().norm()).item()


def assert_same(got, expected, tolerance=1e-4):
    """The same structure, types and shapes, and nearly the same values."""
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        got, expected = list(got.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, tolerance)
    elif expected is not None:
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert error(got, expected) <= tolerance


def bytes_of_tensors():
    gc.collect()
    storages = [each.untyped_storage() for each in gc.get_objects() if type(each) in (torch.Tensor, nn.Parameter)]
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())


def declined(model):
    return [entry for entry in tw.torch.report(model) if "ran on PyTorch" in entry.detail]


@contextlib.contextmanager
def falls_back(cause):
    """Exactly one warning, which names the cause."""
    with pytest.warns(tw.torch.FallbackWarning, match=cause) as caught:
        yield
    assert [warning.category for warning in caught].count(tw.torch.FallbackWarning) == 1


def check(model, *inputs, tolerance=1e-4, **options):
    """Optimises a model, and checks that it gives the original's result with no layer left to PyTorch."""
    fast = tw.torch.optimize(model, **options)
    with torch.no_grad():
        expected = model(*copy.deepcopy(inputs))
    assert_same(fast(*copy.deepcopy(inputs)), expected, tolerance)
    assert not declined(fast)
    return fast


def details(model):
    return {entry.name: entry.detail for entry in tw.torch.report(model)}


def rewrite(path, change):
    """Lets `change(tensors, metadata)` edit a safetensors file."""
    with safetensors.safe_open(path, "pt") as file:
        tensors, metadata = {name: tensor.clone() for name, tensor in file.get_tensors().items()}, file.metadata()
    change(tensors, metadata)
    safetensors.torch.save_file(tensors, path, metadata)


def conv(inputs=4, outputs=4):
    return nn.Conv3d(inputs, outputs, 3, padding=1)


class Net(nn.Module):
    """A model whose forward is `function(self, *inputs)`."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            self.add_module(name, child)
        randomized(self)

    def forward(self, *inputs):
        return self.function(self, *inputs)


class SmallUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(conv(2, 8), nn.InstanceNorm3d(8, affine=True), nn.LeakyReLU(inplace=True))
        self.down = nn.Sequential(nn.Conv3d(8, 16, 2, stride=2), nn.BatchNorm3d(16), nn.ReLU())
        self.up = nn.ConvTranspose3d(16, 8, 2, stride=2)
        self.head = nn.Sequential(conv(16, 8), nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv3d(8, 3, 1))
        self.shared = self.top
        randomized(self)

    def forward(self, x):
        skip = self.top(x)
        return self.head(torch.cat([self.up(self.down(skip)), skip], 1))


def timm_block(size=(8, 8), shift_size=2, **options):
    swin = pytest.importorskip("timm.models.swin_transformer")
    return randomized(swin.SwinTransformerBlock(24, size, 3, window_size=4, shift_size=shift_size, **options))


_SMALL_SWIN = {"embed_dim": 24, "depths": (2, 2), "num_heads": (3, 6), "window_size": 4}


def timm_model(**options):
    swin = pytest.importorskip("timm.models.swin_transformer")
    return randomized(swin.SwinTransformer(32, num_classes=10, **_SMALL_SWIN, **options))


def transformers_model(**options):
    transformers = pytest.importorskip("transformers")
    config = transformers.SwinConfig(image_size=32, num_labels=10, **_SMALL_SWIN, **options)
    return randomized(transformers.SwinForImageClassification(config))


def python_calls(function):
    """How often each function of Python runs, by its code."""
    counts = Counter()
    sys.setprofile(lambda frame, event, _: counts.update([frame.f_code] * (event == "call")))
    try:
        function()
    finally:
        sys.setprofile(None)
    return counts
