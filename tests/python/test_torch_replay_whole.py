"""A whole model, whose input is an ordinary tensor, is replayed too."""

import enum
import gc
import weakref

import pytest

import tilewright as tw
from torch_support import THIRD_PARTY_WARNINGS, python_calls, torch

nn = torch.nn
pytestmark = THIRD_PARTY_WARNINGS

LOG = []


class Order(str, enum.Enum):
    FIRST = "first"
    LAST = "last"


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.fc = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Linear(8, 5)
        self.order, self.logs = Order.FIRST, False

    def forward_features(self, x):
        if self.logs and x.ndim == 4:
            LOG.append(1)
        return self.norm(self.conv(x)).relu()

    def pooled(self, x):
        y = self.forward_features(x)
        return y.mean((2, 3)) if self.order == Order.FIRST else y.permute(0, 2, 3, 1).mean((1, -2)) * 2

    def forward(self, x):
        return self.fc(self.pooled(x))


def image(side=6):
    return torch.randn(2, 3, side, side)


def is_replayed(fast):
    return python_calls(lambda: fast(image()))[type(fast).forward.__code__] == 0


def assert_agree(model, fast, x):
    given, twin = x.clone(), x.double()
    torch.testing.assert_close(fast(given).double(), model(twin), rtol=1e-4, atol=1e-4, check_stride=True)
    torch.testing.assert_close(given.double(), twin)


def warmed(model, **options):
    fast = tw.torch.optimize(model.eval(), **options)
    model.requires_grad_(False).double()
    for _ in range(3):
        assert_agree(model, fast, image())
    return model, fast


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_classifier_runs_none_of_its_python_and_gives_the_same_bits(layout, mode, freeze):
    fast = tw.torch.optimize(Classifier(), freeze=freeze)
    with mode():
        x = image().contiguous(memory_format=layout)
        first, report = fast(x), str(tw.torch.report(fast))
        for _ in range(3):
            assert torch.equal(fast(x), first)
            assert str(tw.torch.report(fast)) == report
        assert python_calls(lambda: fast(x))[Classifier.forward.__code__] == 0


EDITS = {
    "the head's weight": lambda m: m.fc.weight.data.mul_(2),
    "the first weight": lambda m: m.conv.weight.data.mul_(2),
    "a member of an enumeration": lambda m: setattr(m, "order", Order.LAST),
    "the head's hook": lambda m: m.fc.register_forward_hook(lambda _, __, y: -y),
    "no head": lambda m: setattr(m, "fc", nn.Identity().eval()),
    "an entry point": lambda m: setattr(m, "forward_features", m.conv),
    "all attributes": lambda m: setattr(m.norm, "__dict__", vars(m.norm) | {"eps": 2.0}),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_shows_in_the_next_call(edit):
    model, fast = warmed(Classifier())
    assert is_replayed(fast)
    edit(model), edit(fast)
    for _ in range(6):
        assert_agree(model, fast, image())


def test_a_branch_that_is_turned_on_runs_every_time():
    _, fast = warmed(Classifier())
    LOG.clear()
    fast.logs = True
    for _ in range(10):
        fast(image())
    assert len(LOG) == 10


def test_results_are_the_callers_own():
    model, fast = warmed(nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU()))
    assert is_replayed(fast)
    images = torch.randn(8, 3, 6, 6)
    results = [fast(x) for x in images.split(2)]
    torch.testing.assert_close(torch.cat(results).double(), model(images.double()), rtol=1e-4, atol=1e-4)


class Varied(Classifier):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))


class LooksAtItsInput(Varied):
    def forward(self, x):
        return self.fc(self.pooled(x if x.sum() > 0 else x.flip(2)))


class OverwritesItsInput(Varied):
    def forward(self, x):
        y = self.pooled(x)
        x.relu_()
        return self.fc(y)


class ScalesItsInput(Varied):
    def forward(self, x):
        return self.fc(self.pooled(x * 2 + 1))


class Accumulates(Varied):
    def forward(self, x):
        return self.fc(self.pooled(x) * self.total.add_(1).item())


class OverwritesItsScores(Varied):
    def forward(self, x):
        return self.fc(self.pooled(x)).relu_()


class OverwritesItsFeatures(Varied):
    def forward(self, x):
        features = self.pooled(x)
        scores = self.fc(features)
        features.sigmoid_()
        return scores


class LooksAtItsScores(Varied):
    def forward(self, x):
        scores = self.fc(self.pooled(x))
        return scores if scores[0, 0] > scores[1, 0] else -scores


class ReadsItsOffset(Varied):
    def forward(self, x):
        return self.fc(self.pooled(x) * (1 + x.storage_offset()))


class Logging(enum.Enum):
    ONLY = 1

    @property
    def size(self):
        LOG.append(1)
        return 2


class ReadsAProperty(Varied):
    def forward(self, x):
        member = Logging.ONLY
        return self.fc(self.pooled(x) * member.size)


class LogsUnlessQuiet(Varied):
    def forward(self, x):
        if not self.logs:
            LOG.append(1)
        return self.fc(self.pooled(x))


class LogsForEitherReason(Varied):
    def forward(self, x):
        if x.ndim == 4 or self.logs:
            LOG.append(1)
        return self.fc(self.pooled(x))


@pytest.mark.parametrize("cls", Varied.__subclasses__())
def test_a_model_that_does_more_than_record_always_runs(cls):
    model, fast = warmed(cls())
    for _ in range(8):
        assert_agree(model, fast, image())
    assert not is_replayed(fast)


@pytest.mark.parametrize("cls", [Classifier, *Varied.__subclasses__()])
def test_a_dropped_model_is_freed(cls):
    fast = warmed(cls())[1]
    parts = [weakref.ref(each) for each in (*fast.modules(), fast.forward.settings)]
    del fast
    gc.collect()
    gc.collect()  # The first ends the entries that weak keys hold.
    assert not any(part() for part in parts)


@pytest.mark.parametrize(
    ("library", "name"),
    [("torchvision", "resnet18"), ("torchvision", "swin_t"), ("timm", "swin_tiny_patch4_window7_224")],
)
@torch.no_grad()
def test_the_libraries_classifiers_are_replayed_whole(library, name):
    package = pytest.importorskip(library)
    model = (package.create_model if library == "timm" else package.models.get_model)(name).eval()
    fast, x = tw.torch.optimize(model), torch.randn(1, 3, 224, 224)
    first = fast(x)
    fast(x)
    assert python_calls(lambda: fast(x))[type(model).forward.__code__] == 0
    assert torch.equal(fast(x), first)
    expected = model.double()(x.double())
    assert (first - expected).norm() <= 1e-4 * expected.norm()
