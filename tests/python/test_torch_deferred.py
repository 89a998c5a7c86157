"""A deferred tensor is a tensor, and none outlives its call. test_torch_programs.py draws more cases at random."""

import copy
import dataclasses
import gc
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright as tw
from torch_support import (
    THIRD_PARTY_WARNINGS,
    Net,
    assert_same,
    bytes_of_tensors,
    check,
    conv,
    details,
    functional,
    nn,
    noise,
    torch,
)

pytestmark = THIRD_PARTY_WARNINGS

X = noise(2, 4, 4, 6, 8)


def net(function):
    return Net(function, a=conv(), b=conv(), c=conv(), wide=conv(8, 4), norm=nn.GroupNorm(2, 4))


@dataclasses.dataclass
class Heads:
    first: torch.Tensor
    second: torch.Tensor


def two_heads(m, x):
    shared = m.norm(m.a(x)).relu()
    return Heads(m.b(shared), m.c(shared))


def test_heads_in_a_dataclass_are_read_from_two_threads():
    model = net(two_heads)
    fast, expected = tw.torch.optimize(model), model(X)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            heads = fast(X)
            assert type(heads.first) is type(heads.second) is torch.Tensor
            assert_same(list(pool.map(torch.clone, vars(heads).values())), list(vars(expected).values()))


def test_a_result_keeps_no_other_memory():
    model = Net(lambda m, x: Heads(m.head(m.a(x)), None), a=conv(), head=nn.Conv3d(4, 1, 1, stride=2))
    fast = tw.torch.optimize(model)
    fast(X)
    before, result = bytes_of_tensors(), fast(X).first
    assert bytes_of_tensors() - before == result.nbytes


@pytest.mark.parametrize("ending", [None, KeyError, KeyboardInterrupt])
def test_nothing_is_pending_wherever_it_was_put(ending):
    def forward(m, x):
        m.stash = [lambda y=m.a(x): y, m.b(x)]  # noqa: B008
        if ending:
            raise ending

    model = net(forward)
    for each in (fast := tw.torch.optimize(model), model):
        with pytest.raises(ending) if ending else torch.no_grad():
            each(X)
    assert_same([fast.stash[0](), fast.stash[1]], [model.stash[0](), model.stash[1]])


def test_threads_of_the_model_itself_read_pending_tensors():
    def forward(m, x):
        heads, barrier = two_heads(m, x), threading.Barrier(4)

        def read(head):
            barrier.wait()
            return m.wide(torch.cat([head, head + 1], 1))

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(read, [heads.first, heads.second] * 2))

    for _ in range(20):
        check(net(forward), X)


def test_an_interrupt_at_any_line_loses_nothing():
    def forward(m, x):
        y = m.norm(m.a(x))
        y = m.b(m.wide(torch.cat([y.relu(), x], 1))) + y
        sys.settrace(tracer)
        try:
            y.sum()
        except KeyboardInterrupt:
            m.was_interrupted = True
        finally:
            sys.settrace(None)
        return y

    def tracer(frame, event, _):
        if "tilewright/torch" not in frame.f_code.co_filename.replace("\\", "/") or frame.f_code.co_name in (
            "privately",
            "resolve",
        ):
            return None  # A tracer, unlike a signal, can also stop a `with` from leaving.
        if event == "line" and frame.f_code.co_name != "_fill" and next(lines) == stop:
            raise KeyboardInterrupt
        return tracer

    model, x = net(forward), X[:1, :, :2, :2, :2]
    fast, expected = tw.torch.optimize(model), model(x)
    stop, fast.was_interrupted = -1, True
    while fast.was_interrupted:
        stop, lines, fast.was_interrupted = stop + 1, itertools.count(), False
        assert_same(fast(x), expected)
    assert stop > 50


def test_it_can_become_the_data_of_another():
    def forward(m, x):
        buffer, y = torch.zeros(1), m.a(x)
        buffer.data = y
        before = buffer + 1
        y.neg_()
        return before, buffer

    check(net(forward), X)


def is_parameter(parameter):
    return parameter * isinstance(parameter, nn.Parameter)


class Marked(torch.Tensor):
    pass


USES = {
    "new": lambda y: y.new(y.size()).zero_() + y,
    "parameter": lambda y: is_parameter(nn.Parameter(y)).detach(),
    "constructor": lambda y: torch.Tensor(y) + type(y)(y),
    "as_tensor": lambda y: torch.as_tensor(y) + torch.asarray(y),
    "subclass": lambda y: y.as_subclass(Marked),
    "assigned": lambda y: torch.empty(0).set_(y),
    "set item": lambda y: (z := torch.zeros(3, *y.shape)).__setitem__(1, y) or z,
    "gradient": lambda y: setattr(z := torch.zeros(y.shape), "grad", y) or z.grad,
    "shallow copy": copy.copy,
    "numpy": lambda y: torch.from_numpy(y.numpy()) + torch.tensor(y.tolist()),
    "resized": lambda y: y.resize_(y.numel() + 1)[:-1],
    "attribute": lambda y: setattr(y, "scale", 3) or y.relu() * y.scale * len(vars(y)),
    "dictionary key": lambda y: {y: 2}[y] * y.sin() * {y: 3}[y],
    "text": lambda y: y * repr(y).startswith("tensor("),
    "version": lambda y: y.relu_() * y._version,
    "custom function": lambda y: torch.utils.checkpoint.checkpoint(torch.sin, y, use_reentrant=False),
}


@pytest.mark.parametrize("name", USES)
def test_it_is_used_as_any_tensor(name):
    pytest.importorskip("torch.utils.checkpoint")
    check(net(lambda m, x: USES[name](m.a(x))), X)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.linux)])
def test_it_is_passed_to_a_compiled_function(backend):
    torch.compiler.reset()
    compiled = torch.compile(lambda y: y.relu() * 2, backend=backend)
    model = net(lambda m, x: compiled(m.a(x)) + compiled(m.b(x).clone()))
    for _ in range(2):
        check(model, X)


def test_monai_metadata_is_the_models_to_change():
    monai = pytest.importorskip("monai")

    def forward(m, x):
        y = m.a(x)
        assert isinstance(y, monai.data.MetaTensor)
        before = y.relu()
        y.affine, y.meta["origin"] = 3 * torch.eye(4), "here"
        x.affine = 5 * torch.eye(4)
        return before, y, m.b(m.norm(y)), y.new_empty([1]).zero_() + 1

    fast = check(net(forward), x := monai.data.MetaTensor(X, affine=2 * torch.eye(4)))
    assert [(y.affine[0, 0], y.meta.get("origin")) for y in fast(x)[:3]] == [(2, None), (3, "here"), (3, "here")]
    assert "input norm" in details(fast)["b"]


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: torch.compile(model, backend="aot_eager")])
@pytest.mark.parametrize("fuse", [True, False])
def test_a_video_with_its_colours_last_can_be_viewed(fuse, wrap):
    torch.compiler.reset()
    model = Net(lambda m, x: m.a(x).view(1, -1), a=conv(3, 4))
    x = noise(1, 16, 112, 112, 3).permute(0, 4, 1, 2, 3)
    assert_same(wrap(tw.torch.optimize(model, fuse=fuse))(x), model(x))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize(
    "function",
    [
        lambda y: functional.avg_pool3d(y, 2),
        lambda y: functional.max_pool3d(y, 2),
        lambda y: functional.adaptive_avg_pool3d(y, 1),
        lambda y: functional.adaptive_max_pool3d(y, 2),
        lambda y: functional.interpolate(y, scale_factor=2),
        lambda y: functional.pad(y, [1] * 6, "circular"),
        lambda y: y.softmax(1),
        lambda y: y.mean(2),
        lambda y: X[: len(y)].mT.contiguous().mT + y,
    ],
)
def test_the_strides_are_those_of_pytorch(function, layout, batch):
    model = net(lambda m, x: ((y := function(m.a(x))).stride(), y))
    x = X[:batch].contiguous(memory_format=layout)
    (strides, got), (expected_strides, expected) = tw.torch.optimize(model)(x), model(x)
    assert strides == got.stride() == expected_strides
    assert_same(got, expected)


def test_a_call_leaves_no_garbage():
    fast = check(net(lambda m, x: list(vars(two_heads(m, x)).values())), X)
    while gc.collect():  # Earlier tests' garbage can take several rounds.
        pass
    fast(X)
    assert gc.collect() == 0
