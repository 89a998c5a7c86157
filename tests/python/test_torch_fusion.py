"""Whatever a forward does with a convolution's result, deferring and fusing must not show."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright as tw
from torch_support import (
    THIRD_PARTY_WARNINGS,
    Net,
    SmallUNet,
    assert_same,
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
    return Net(
        function,
        a=conv(),
        b=conv(),
        wide=conv(8, 4),
        up=nn.ConvTranspose3d(4, 4, 3, padding=1),
        batch=nn.BatchNorm3d(4),
        other_batch=nn.BatchNorm3d(4, affine=False),
        untracked=nn.BatchNorm3d(4, track_running_stats=False),
        group=nn.GroupNorm(2, 4),
        instance=nn.InstanceNorm3d(4),
        tracked=nn.InstanceNorm3d(4, affine=True, track_running_stats=True),
        prelu=nn.PReLU(),
        prelus=nn.PReLU(4),
    )


@pytest.mark.parametrize(
    ("function", "in_a", "in_b"),
    [
        (lambda m, x: m.b(m.batch(m.a(x)).relu()), "BatchNorm, activation", None),
        (lambda m, x: m.b(m.other_batch(m.tracked(m.a(x)))), "BatchNorm", None),
        (lambda m, x: m.b(functional.gelu(m.group(m.a(x)))), "statistics", "input activation, input norm"),
        (lambda m, x: m.b(m.batch(m.prelu(m.a(x)))), "activation", "input norm"),
        (lambda m, x: functional.silu(x + m.b(m.a(x))), None, "activation, residual"),
        (lambda m, x: m.instance(m.b(m.a(x)).add_(x).relu_()), None, "activation, residual, statistics"),
        (lambda m, x: m.wide(torch.cat([m.a(x), m.b(x)], dim=1)), "concatenation", "concatenation"),
        (lambda m, x: m.b(functional.softplus(m.a(x)).relu()), None, "input activation"),
        (lambda m, x: m.b(functional.max_pool3d(m.a(x), 2).relu()), None, None),
        (lambda m, x: m.b(functional.pad(m.a(x).sigmoid(), [0, 0, 0, 0, 2, 0])), "activation", "padding"),
        (lambda m, x: m.b(functional.interpolate(functional.elu(m.a(x)), scale_factor=2)), "activation", "upsampling"),
        (lambda m, x: functional.dropout3d(m.a(x).contiguous().clone(), training=False).relu(), "activation", None),
    ],
)
def test_what_is_fused(function, in_a, in_b):
    found = details(check(net(function), X))
    assert [found["a"], found["b"]] == [f"conv3d with {fused}" if fused else "conv3d" for fused in (in_a, in_b)]


def used_before_and_after_an_activation(m, x):
    y = m.a(x)
    return m.b(m.batch(y).relu()) + y


def changed_in_place_through_an_alias(m, x):
    y = alias = m.a(x)
    before = m.b(y)
    y += x
    functional.leaky_relu(y, 0.2, inplace=True)
    functional.elu(y, inplace=True)
    return before, alias


def changed_through_a_view(m, x):
    y = m.a(x)
    before, copied = m.b(y), y.clone()
    y[:, 1] = 3
    between = m.b(y)
    y.detach().numpy()[:, 2] = 5
    return before, copied, between, m.b(y), y


def input_changed_after_its_use(m, x):
    y = m.a(x) + x
    x.mul_(-2)
    x += m.b(x)
    return y, x


def weights_changed_after_their_use(m, x):
    y = m.group(m.batch(m.a(x)))
    for tensor in (m.a.weight, m.a.bias, m.batch.running_mean, m.group.weight):
        tensor.data.add_(0.1)
    return y, m.group(m.batch(m.a(x)))


def part_changed_after_concatenation(m, x):
    y = m.a(x)
    joined = torch.cat([y, m.b(y)], 1)
    joined.mul_(2)
    y.neg_()
    return joined, y


def densely_connected(m, x):
    first = m.a(x)
    two = torch.cat([first, m.b(first)], 1)
    return torch.cat([m.wide(two), two, first, first, x], 1), two.relu()


def reshaped_in_place(m, x):
    y = m.a(x)
    y.unsqueeze_(0)
    return y.new_ones(y.shape) + y


def branching_on_values(m, x):
    y = m.a(x)
    return m.b(y) if y.sum() > 0 and isinstance(y, torch.Tensor) and len(y) == 2 else m.up(y)


FORWARDS = {
    **{
        function.__name__: function
        for function in (
            used_before_and_after_an_activation,
            changed_in_place_through_an_alias,
            changed_through_a_view,
            input_changed_after_its_use,
            weights_changed_after_their_use,
            part_changed_after_concatenation,
            densely_connected,
            reshaped_in_place,
            branching_on_values,
        )
    },
    "view": lambda m, x: functional.max_pool3d(m.a(x).relu(), 2).view(2, -1),
    "one conv, two norms": lambda m, x: m.batch(m.a(x)) - m.other_batch(m.a(x)),
    "norm after a sum": lambda m, x: m.batch(m.a(x) + x),
    "batch statistics": lambda m, x: m.untracked(m.a(x)),
    "added to itself": lambda m, x: (y := m.a(x)) + y,
    "added to its input": lambda m, x: m.b(y := m.a(x)) + y,
    "transposed sum": lambda m, x: m.group(m.up(m.group(m.a(x)))) + m.up(x) + (m.up(x) + x).relu(),
    "scaled sum": lambda m, x: torch.add(m.a(x), m.b(x), alpha=2),
    "broadcast sum": lambda m, x: 1 + m.a(x) + m.b(x).mean((2, 3, 4), keepdim=True) + x[:1] + x[0, 0, 0, 0],
    "sum of two types": lambda m, x: m.a(x) + x.double(),
    "reversed arithmetic": lambda m, x: (2 - m.a(x)) * (3 / (m.b(x).sigmoid() + 1)),
    "gate": lambda m, x: (y := m.a(x)) * m.b(functional.adaptive_avg_pool3d(y, 1)).sigmoid(),
    "other activations": lambda m, x: m.prelus(functional.gelu(m.a(x), approximate="tanh")).softmax(1),
    "indices": lambda m, x: functional.max_unpool3d(*functional.max_pool3d(m.a(x), 2, return_indices=True), 2),
    "same size": lambda m, x: (functional.interpolate(y := m.a(x), size=x.shape[2:]).relu_(), y),
    "other axis": lambda m, x: torch.cat((m.a(x), m.b(x)), 2),
    "keywords": lambda m, x: torch.cat(tensors=[torch.relu(input=m.a(input=x)), x], dim=1),
    "out": lambda m, x: torch.mul(m.a(x), 2, out=torch.empty(x.shape)),
    "containers": lambda m, x: {"one": [y := m.a(x), (y, None)], "two": m.b(y)},
    "copies": lambda m, x: (copy.deepcopy(m.a(x)), pickle.loads(pickle.dumps(m.b(x)))),
    "dlpack": lambda m, x: torch.from_dlpack(m.a(x)),
    "tilewright": lambda m, x: tw.group_norm(m.a(x)),
    "script": lambda m, x: torch.jit.CompilationUnit("def f(x):\n  return x.sin() + 1\n").f(m.a(x)),
}


@pytest.mark.parametrize("name", FORWARDS)
def test_forward(name):
    check(net(FORWARDS[name]), X)


def test_hooks_see_and_change_values():
    model, seen = SmallUNet(), []
    fast = tw.torch.optimize(model)
    for each in (fast, model):
        each.top[0].register_forward_hook(lambda module, inputs, output: seen.append(output))
        each.down[1].register_forward_hook(lambda module, inputs, output: output * 2)
    assert_same(fast(X[:, :2]), model(X[:, :2]))
    assert_same(seen[0].detach(), seen[1].detach())


def test_taking_the_address_in_cpp_says_what_to_do():
    model = net(lambda m, x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(m.a(x))))
    if torch.__version__ < "2.9":  # There it takes a view first, through the dispatcher.
        check(model, X)
    else:
        with pytest.raises(RuntimeError, match=r"Cannot access data pointer.*detach.*fuse=False"):
            tw.torch.optimize(model)(X)
    check(model, X, fuse=False)
    check(net(lambda m, x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(m.a(x).detach()))), X)


def test_an_error_in_forward_ends_the_deferring():
    def interrupted(m, x):
        m.a(x)
        raise KeyboardInterrupt

    fast = tw.torch.optimize(net(interrupted))
    with pytest.raises(KeyboardInterrupt):
        fast(X)
    assert type(fast.a(X)) is torch.Tensor


def test_a_long_chain_needs_no_recursion():
    def chain(m, x):
        for _ in range(600):
            x = m.instance(m.a(x)).relu() + x
        return x

    assert tw.torch.optimize(net(chain))(X[:1]).isfinite().all()


def test_memory_is_used_again_as_the_work_is_done():
    profile = tw.torch.profile(tw.torch.optimize(nn.Sequential(*(conv() for _ in range(8)))), X)
    assert (len(profile.tables), profile.live_nbytes) == (1, 2 * X.nbytes)


def test_copies_of_inputs_do_not_pile_up(monkeypatch):
    monkeypatch.setattr("tilewright.torch._deferred._MOST_WAITING_BYTES", 2 * X.nbytes)

    def accumulate(m, x):
        total = m.b(x)
        for i in range(8):
            total += m.a(x * i)
        return total

    assert len(tw.torch.profile(check(net(accumulate), X), X).tables) == 3


def test_the_layers_of_whole_nets_stay_in_one_network():
    def forward(m, x):
        y = m.prelus(m.a(x))
        gate = m.b(y.mean((2, 3, 4), keepdim=True)).sigmoid() * functional.adaptive_max_pool3d(y, 1)
        y = functional.avg_pool3d(y * gate - 1, 2) + functional.max_pool3d(y / 3, 3, 2, 1)
        y = functional.interpolate(y, scale_factor=2, mode="trilinear")
        return functional.pad(functional.adaptive_avg_pool3d(y, (None, 3, 5)), [1, 2, 0, 1, 0, 0], "reflect").softmax(1)

    profile = tw.torch.profile(check(net(forward), X), X)
    assert len(profile.tables) == 1
    assert 0 < profile.tilewright_seconds < profile.seconds
    assert "softmax" in str(profile)


def test_threads_share_a_model():
    fast = tw.torch.optimize(SmallUNet())
    inputs = [noise(1, 2, 4, 4, 2 * n) for n in range(1, 13)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(fast, inputs)), list(map(fast, inputs)), 0)
