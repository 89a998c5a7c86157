"""A pure module's calls are repeated from a tape. The model must not be able to tell, whatever is done to it."""

import copy
import pickle
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright as tw
from torch_support import THIRD_PARTY_WARNINGS, python_calls, torch

nn = torch.nn
functional = nn.functional
pytestmark = THIRD_PARTY_WARNINGS

GAIN = 2.0
LOG = []


def amplified(x):
    return x * GAIN


class Block(nn.Module):
    offset = 0.25

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        self.others = nn.ModuleList([nn.Conv2d(8, 8, 1), nn.Dropout(), nn.Sigmoid()])
        self.gamma = nn.Parameter(torch.rand(8, 1, 1))
        self.function, self.skips, self.sides = functional.silu, True, [1, 1, 0, 0]

    def shifted(self, x):
        return x + self.offset

    def forward(self, x, factor=1.0):
        y = self.act(self.norm(self.conv(x)))
        for other in self.others:
            y = other(y)
        y = self.function(amplified(self.shifted(y))) * self.gamma * factor
        if self.skips:
            y += x
        return functional.pad(y, self.sides).relu_()


class Model(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.stem, self.block, self.arguments = nn.Conv2d(3, 8, 1), block, ()

    def forward(self, x):
        x = self.stem(x)
        y = self.block(x, *self.arguments)
        return y, x


def image(side=6):
    return torch.randn(2, 3, side, side)


def warmed(block, **options):
    """The model in float64, and the optimised one after enough calls to have its tapes."""
    model = Model(block).eval()
    fast = tw.torch.optimize(model, **options)
    for _ in range(3):
        fast(image())
    return model.requires_grad_(False).double(), fast


def is_replayed(fast, cls=Block):
    return python_calls(lambda: fast(image()))[cls.forward.__code__] == 0


def assert_agree(model, fast, x):
    for got, expected in zip(fast(x), model(x.double()), strict=True):
        torch.testing.assert_close(got.double(), expected, rtol=1e-4, atol=1e-4, check_stride=True)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_pure_block_runs_no_python_and_gives_the_same_bits(mode, freeze):
    x = image()
    fast = tw.torch.optimize(Model(Block()), freeze=freeze)
    with mode():
        results = [fast(x)[0] for _ in range(4)]
        assert is_replayed(fast)
    for y in results[1:]:
        assert torch.equal(y, results[0])
        assert (y.stride(), y.is_inference()) == (results[0].stride(), results[0].is_inference())
        assert y.is_inference() or y._version == results[0]._version


def test_the_report_and_the_profile_are_those_of_the_first_call():
    def described():
        (table,) = tw.torch.profile(fast, image()).tables
        return str(tw.torch.report(fast)), [line.split()[:2] for line in table.splitlines()[:-1]]

    fast = tw.torch.optimize(Model(Block()))
    first = described()
    assert "BatchNorm" in first[0]
    assert all(described() == first for _ in range(3))
    assert is_replayed(fast)


def set_item(container, key, value):
    container[key] = value


EDITS = {
    "weight through data": lambda b: b.conv.weight.data.mul_(2),
    "weight through NumPy": lambda b: set_item(b.conv.weight.numpy(), 3, 1),
    "new memory": lambda b: setattr(b.conv.weight, "data", b.conv.weight.data.flip(0)),
    "channels last": lambda b: b.conv.to(memory_format=torch.channels_last),
    "new parameter": lambda b: setattr(b, "gamma", nn.Parameter(b.gamma + 1, requires_grad=False)),
    "no bias": lambda b: setattr(b.conv, "bias", None),
    "running mean": lambda b: b.norm.running_mean.data.add_(1),
    "eps": lambda b: setattr(b.norm, "eps", 0.5),
    "padding mode": lambda b: setattr(b.conv, "padding_mode", "reflect"),
    "flag": lambda b: setattr(b, "skips", False),
    "item of a list": lambda b: set_item(b.sides, 3, 2),
    "function": lambda b: setattr(b, "function", torch.sigmoid),
    "new attribute": lambda b: setattr(b, "offset", 3.0),
    "own method": lambda b: setattr(b, "shifted", lambda x: x - 1),
    "child": lambda b: setattr(b, "act", nn.Sigmoid().eval()),
    "further child": lambda b: b.others.append(nn.Sigmoid().eval()),
    "class": lambda b: setattr(b.act, "__class__", nn.Sigmoid),
    "child's forward": lambda b: setattr(b.act, "forward", torch.sigmoid),
    "hook": lambda b: b.norm.register_forward_hook(lambda _, __, y: -y),
    "pre-hook": lambda b: b.norm.register_forward_pre_hook(lambda _, args: -args[0]),
    "training": lambda b: b.norm.train(),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_shows_in_the_next_call(edit):
    model, fast = warmed(Block())
    assert is_replayed(fast)
    edit(model.block), edit(fast.block)
    for _ in range(4):
        assert_agree(model, fast, image())


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (sys.modules[__name__], "GAIN", -1.0),
        (sys.modules[__name__], "amplified", lambda x: x * 5),
        (Block, "offset", 2.0),
        (Block, "shifted", lambda _, x: x * 3),
        (nn.ReLU, "forward", lambda _, x: x.sigmoid()),
        (functional, "relu", lambda x, inplace: x.sigmoid()),
        (torch, "sigmoid", lambda x: x * 2),
        (torch.Tensor, "relu_", lambda x: x.sigmoid()),
        (amplified, "__code__", (lambda x: x * 7).__code__),
        (Block.forward, "__defaults__", (3.0,)),
    ],
)
def test_a_patch_outside_the_model_shows(monkeypatch, owner, name, value):
    model, fast = warmed(Block())
    monkeypatch.setattr(owner, name, value)
    for _ in range(4):
        assert_agree(model, fast, image())


def test_a_patched_function_is_not_taped(monkeypatch):
    gains = [1.0]
    monkeypatch.setattr(functional, "relu", lambda x, inplace: x * gains[0])
    model, fast = warmed(Block())
    gains[0] = 3.0
    assert_agree(model, fast, image())


def test_a_method_added_to_every_module_matters_only_if_it_is_called(monkeypatch):
    """Transformers adds one when it builds its first model."""

    class Calls(Block):
        def shifted(self, x):
            return self.logged(x)

    monkeypatch.setattr(nn.Module, "logged", lambda _, x: LOG.append(1) or x, raising=False)
    assert is_replayed(warmed(Block())[1])
    assert not is_replayed(warmed(Calls())[1])


@pytest.mark.parametrize(("cls", "name"), [(nn.ReLU, "forward"), (nn.BatchNorm2d, "_check_input_dim")])
def test_a_patched_layer_is_not_taped(monkeypatch, cls, name):
    monkeypatch.setattr(cls, name, lambda _, x: LOG.append(1) or x)
    assert not is_replayed(warmed(Block())[1])


class Switched(nn.Module):
    def __init__(self):
        super().__init__()
        self.on, self.off, self.layers = [2.0, 3.0], [], nn.ModuleDict({"used": nn.Conv2d(8, 8, 1)})
        self.conv = nn.Conv2d(8, 8, 1)

    def forward(self, x):
        for gain in self.on:
            x = x * gain
        return self.conv(self.layers["used"](x) if "used" in self.layers else x)


@pytest.mark.parametrize(
    "edit", [lambda b: b.off.append(b.on.pop()), lambda b: set_item(b.layers, "old", b.layers.pop("used"))]
)
def test_an_item_that_only_moves_shows(edit):
    model, fast = warmed(Switched())
    assert is_replayed(fast, Switched)
    edit(model.block), edit(fast.block)
    assert_agree(model, fast, image())


def test_a_new_order_of_children_shows():
    block = nn.Sequential(nn.Conv2d(8, 8, 1), nn.Sigmoid())
    block._modules = OrderedDict(block._modules)
    model, fast = warmed(block)
    model.block._modules.move_to_end("0"), fast.block._modules.move_to_end("0")
    assert_agree(model, fast, image())


def test_a_borrowed_forward_follows_its_own_weights():
    (model, fast), (other, lender) = warmed(Block()), warmed(Block())
    model.block.conv.forward, fast.block.conv.forward = other.block.conv.forward, lender.block.conv.forward
    for _ in range(20):
        other.block.conv.weight.mul_(1.1), lender.block.conv.weight.mul_(1.1)
        assert_agree(model, fast, image())
        fast(image())


def test_a_fixed_filter_in_a_buffer():
    block = nn.Sequential(conv := nn.Conv2d(8, 8, 1, bias=False), nn.ReLU())
    del conv.weight
    conv.register_buffer("weight", torch.randn(8, 8, 1, 1))
    assert_agree(*warmed(block), image())


def test_a_class_may_hold_any_object():
    class Config(dict):
        __getattr__ = dict.__getitem__

    class Configured(Block):
        config = Config()

    assert is_replayed(warmed(Configured())[1])


def test_a_large_unused_tensor_is_not_read():
    block = Block()
    block.register_buffer("bank", torch.zeros(1 << 20))
    assert not is_replayed(warmed(block)[1])


def test_a_block_that_keeps_changing_is_seldom_planned():
    class Repeats(Model):
        def forward(self, x):
            self.block.size = x.shape[2:]
            return self.block(self.block(self.block(self.stem(x))))

    fast = tw.torch.optimize(Repeats(Block()))
    calls = python_calls(lambda: [fast(image()) for _ in range(100)])
    assert sum(count for code, count in calls.items() if code.co_name == "_plan") <= 16


def test_other_sizes_and_arguments_have_their_own_tapes():
    model, fast = warmed(Block())
    for side, arguments in [(6, (3.0,)), (9, ()), (6, (-1,)), (6, ())] * 4:
        model.arguments = fast.arguments = arguments
        assert_agree(model, fast, image(side))
    assert is_replayed(fast)


def test_a_frozen_model_sees_a_loaded_state():
    model, fast = warmed(Block(), freeze=True)
    other = Model(Block()).state_dict()
    model.load_state_dict(other), fast.load_state_dict(other)
    assert_agree(model, fast, image())


def test_a_weight_that_needs_gradients_gets_them():
    _, fast = warmed(Block())
    fast.block.gamma.requires_grad_()
    fast(image())[0].sum().backward()
    assert fast.block.gamma.grad.any()


def test_a_hook_on_every_module_is_called():
    _, fast = warmed(Block())
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        for _ in range(4):
            fast(image())
    assert seen.count(fast.block.norm) == 4


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.count, self.seen, self.options = nn.Conv2d(8, 8, 1), 0, [], {"gain": 1.0}
        self.register_buffer("total", torch.zeros(8, 1, 1))


class Counts(Small):
    def forward(self, x):
        self.count += 1
        return self.conv(x) * self.count


class Appends(Small):
    def forward(self, x):
        self.seen.append(1)
        return self.conv(x) * len(self.seen)


class Extends(Small):
    def forward(self, x):
        seen = self.seen
        seen += [1]
        return self.conv(x) * len(seen)


class ReadsADictionary(Small):
    def forward(self, x):
        return self.conv(x) * self.options["gain"]


class HasAProperty(Small):
    @property
    def gain(self):
        return self.options["gain"]

    def forward(self, x):
        return self.conv(x) * self.gain


class Accumulates(Small):
    def forward(self, x):
        return self.conv(x) * self.total.add_(1).mean().item()


class Draws(Small):
    def forward(self, x):
        return self.conv(x) * torch.rand(()).item()


class LooksAtValues(Small):
    def forward(self, x):
        return self.conv(x) * (2 if x.flatten()[0] > 0 else -3)


class LooksAtABranch(Small):
    def forward(self, x):
        return x * (2 if self.conv(x).flatten()[0] > 0 else -3)


class OverwritesItsInput(Small):
    def forward(self, x):
        return self.conv(x.relu_())


class ReturnsItsInput(Small):
    def forward(self, x):
        x += self.conv(x)
        return x


class ReturnsAView(Small):
    def forward(self, x):
        return self.conv(x)[:, :4]


@pytest.mark.parametrize("cls", Small.__subclasses__())
def test_a_block_that_does_more_than_record_always_runs(cls):
    model = Model(cls()).eval().requires_grad_(False)
    fast = tw.torch.optimize(model)
    model.double()
    for call in range(10):
        x = image()
        model.block.options["gain"] = fast.block.options["gain"] = call + 1.0
        torch.manual_seed(call)
        results = fast(x)
        torch.manual_seed(call)
        for got, expected in zip(results, model(x.double()), strict=True):
            torch.testing.assert_close(got.double(), expected, rtol=1e-4, atol=1e-4)
    assert not is_replayed(fast, cls)


def test_a_side_effect_outside_the_model_is_kept():
    class Logs(Small):
        def forward(self, x):
            LOG.append(1)
            return self.conv(x)

    LOG.clear()
    _, fast = warmed(Logs())
    fast(image())
    assert len(LOG) == 4


def test_copies_and_pickles_use_their_own_weights():
    model, fast = warmed(Block())
    others = copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))
    fast.block.conv.weight.data.zero_()
    for other in others:
        assert_agree(model, other, image())


def test_threads_share_the_tapes():
    model, fast = warmed(Block())
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda side: assert_agree(model, fast, image(side)), [5, 6, 7] * 10))


@pytest.mark.parametrize(
    ("library", "name", "block"),
    [
        ("torchvision", "resnet18", "BasicBlock"),
        ("torchvision", "mobilenet_v3_small", "InvertedResidual"),
        ("torchvision", "convnext_tiny", "CNBlock"),
        ("timm", "resnet18", "BasicBlock"),
        ("timm", "efficientnet_b0", "InvertedResidual"),
    ],
)
@torch.no_grad()
def test_the_libraries_blocks_are_replayed(library, name, block):
    package = pytest.importorskip(library)
    model = (package.create_model if library == "timm" else package.models.get_model)(name).eval()
    fast, x = tw.torch.optimize(model), torch.randn(1, 3, 64, 64)
    first = fast(x)
    fast(x)
    forward = next(type(each).forward for each in model.modules() if type(each).__name__ == block)
    assert python_calls(lambda: fast(x))[forward.__code__] == 0
    assert torch.equal(fast(x), first)
    expected = model.double()(x.double())
    assert (first - expected).norm() <= 1e-4 * expected.norm()
