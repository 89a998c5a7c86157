"""Compiled, exported and scripted models reach the networks that the model itself does."""

import copy
import io
import re

import pytest

import tilewright as tw
from torch_support import (
    THIRD_PARTY_WARNINGS,
    SmallUNet,
    assert_same,
    check,
    conv,
    details,
    falls_back,
    functional,
    nn,
    noise,
    randomized,
    script,
    torch,
    trace,
)

pytestmark = [THIRD_PARTY_WARNINGS, pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(8), nn.ReLU6())
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, padding="same"), nn.GroupNorm(2, 8), nn.PReLU(8))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Sigmoid())
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 8, 3, padding=1), nn.ELU(), nn.Dropout(), nn.AvgPool2d(1))
        self.head = nn.Linear(8, 3)
        randomized(self)

    def forward(self, x):
        skip = self.stem(x)
        y = self.down(skip)
        y = functional.interpolate(self.up(y * self.gate(y)), scale_factor=2.0, mode="bilinear")
        y += skip
        y = functional.gelu(y).softmax(1)
        return self.head(y)


MODELS = {"3-D": (SmallUNet, noise(1, 2, 4, 6, 8)), "2-D": (Mixed, noise(2, 2, 6, 8))}


def compiled(model, **options):
    torch.compiler.reset()
    return torch.compile(model, **options)


def reloaded(module):
    torch.jit._serialization.save(module, file := io.BytesIO())
    file.seek(0)
    return torch.jit._serialization.load(file)


WAYS = {
    "back end": lambda model, x: compiled(model, backend="tilewright"),
    "back end, whole and dynamic": lambda model, x: compiled(model, backend="tilewright", fullgraph=True, dynamic=True),
    "compiled afterwards": lambda model, x: compiled(tw.torch.optimize(model)),
    "exported": lambda model, x: tw.torch.optimize(torch.export.export(model, (x,))),
    "exported module": lambda model, x: tw.torch.optimize(torch.export.export(model, (x,)).module()),
    "optimised and exported": lambda model, x: tw.torch.optimize(torch.export.export(tw.torch.optimize(model), (x,))),
    "traced": lambda model, x: tw.torch.optimize(reloaded(trace(model, x))),
    "scripted": lambda model, x: tw.torch.optimize(reloaded(script(model))),
    "scripted part": lambda model, x: tw.torch.optimize(nn.Sequential(script(model))),
}


def steps_of(model, x):
    """For each network of one call, its steps without their names and times."""
    clock = tw.torch._clock.clock
    clock.profile = profile = tw.torch._clock.Profile()
    try:
        model(x)
    finally:
        clock.profile = None
    rows = [[re.split(r"\s{2,}", line) for line in table.splitlines()[1:-1]] for table in profile.tables]
    return [[(*row[1:4], *row[5:]) for row in table] for table in rows]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_the_same_steps(name, way):
    build, x = MODELS[name]
    model = build()
    other = WAYS[way](model, x)
    got, expected = other(x), model(x)
    assert_same(got, expected)
    assert got.stride() == expected.stride()
    assert steps_of(other, x) == steps_of(tw.torch.optimize(model), x)


@pytest.mark.parametrize("way", WAYS)
@torch.no_grad()
def test_a_write_to_a_weight_shows(way):
    model, x = randomized(nn.Sequential(conv(2), nn.ReLU())), noise(1, 2, 4, 4, 4)
    other = WAYS[way](copy.deepcopy(model), x)
    other(x)
    for each in (model, other):
        next(each.parameters()).data[1] = 0
    assert_same(other(x), model(x))


@torch.no_grad()
def test_a_program_of_core_operators():
    model, x = SmallUNet(), MODELS["3-D"][1]
    fast = tw.torch.optimize(torch.export.export(model, (x,)).run_decompositions())
    assert_same(fast(x), model(x))
    assert sum(step[0].startswith("conv") for table in steps_of(fast, x) for step in table) == 5


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = conv(2, 2), conv(2, 2)

    def forward(self, x, rounds: int = 2):
        found = []
        for _ in range(rounds):
            x = self.a(x) if bool(x.sum() > 0) else self.b(x).view(x.shape) * 0.5 + 1
            found.append(x)
        if rounds > 3:
            raise ValueError("too many rounds")
        return {"all": found}


@pytest.mark.parametrize(
    "convert", [lambda m: tw.torch.optimize(script(m)), lambda m: compiled(m, backend="tilewright")]
)
@torch.no_grad()
def test_control_flow_and_other_sizes(convert):
    model = randomized(Branching())
    other = convert(model)
    for x in (noise(1, 2, 3, 4, 5) + 1, noise(2, 2, 4, 4, 4) - 1):
        assert_same(other(x, rounds=3), model(x, rounds=3))
    with pytest.raises(Exception, match="too many rounds"):
        other(x, 4)
    assert type(torch.ones(1) + 1) is torch.Tensor


@pytest.mark.parametrize("way", ["back end", "exported", "scripted"])
def test_gradients_come_from_pytorch(way):
    model, x = randomized(nn.Sequential(conv(2), nn.ReLU())), noise(1, 2, 4, 4, 4)
    other, leaf = WAYS[way](model, x), x.clone().requires_grad_()
    with falls_back("requires gradients"):
        got = torch.autograd.grad(other(leaf).sum(), leaf)
    assert_same(got, torch.autograd.grad(model(leaf).sum(), leaf))


@torch.no_grad()
def test_the_options_of_the_back_end():
    model, x = randomized(nn.Sequential(conv(32, 32))), noise(1, 32, 8, 8, 8)
    assert steps_of(compiled(model, backend="tilewright"), x)[0][0][1].startswith("winograd")
    options = {"algorithm": "direct", "weight_memory": 0, "freeze": True}
    assert steps_of(compiled(model, backend="tilewright", options=options), x)[0][0][1] == "direct"
    with pytest.raises(Exception, match="no option 'speed'"):
        compiled(model, backend="tilewright", options={"speed": 11})(x)


@torch.no_grad()
def test_graphs_between_breaks_share_one_limit():
    class Broken(nn.Sequential):
        def forward(self, x):
            x = self[0](x)
            torch._dynamo.graph_break()
            return self[1](x)

    model, x = randomized(Broken(conv(32, 32), conv(32, 32))), noise(1, 32, 2, 2, 2)
    limit = model[0].weight.nbytes * 3 // 2
    other = compiled(model, backend="tilewright", options={"weight_memory": limit})
    assert_same(other(x), model(x))
    assert sorted(len(step) for (step,) in steps_of(other, x)) == [4, 5]  # Only one has packed bytes.
    assert_same(compiled(model, backend="tilewright", mode="reduce-overhead")(x), model(x))


def graphs_of(model, x):
    return script(model), trace(model, x), nn.Sequential(script(model)), torch.export.export(model, (x,)).module()


@torch.no_grad()
def test_graphs_are_optimised_in_place_and_copied():
    model, x = SmallUNet(), MODELS["3-D"][1]
    for graph in graphs_of(model, x):
        assert tw.torch.optimize(graph, inplace=True) is graph
        other = copy.deepcopy(graph)
        assert steps_of(other, x) == steps_of(graph, x) == steps_of(tw.torch.optimize(graph), x) != []
        assert details(other) == details(graph)
        next(other.parameters()).zero_()
        assert_same(graph(x), model(x))


@pytest.mark.parametrize("fuse", [True, False])
def test_graphs_keep_monai_metadata(fuse):
    monai, model, x = pytest.importorskip("monai"), SmallUNet(), MODELS["3-D"][1]
    for graph in graphs_of(model, x):
        fast = check(graph, meta := monai.data.MetaTensor(x, affine=2 * torch.eye(4)), fuse=fuse)
        assert fast(meta).affine[0, 0] == 2
        assert steps_of(fast, meta)


class Listing(nn.Conv3d):
    def forward(self, x):
        values: list[list[list[list[list[float]]]]] = functional.conv3d(x, self.weight).tolist()
        return torch.tensor(values)


def test_torchscript_may_list_a_result():
    check(script(Listing(2, 2, 1)), MODELS["3-D"][1])


def test_the_report_of_a_graph():
    model, x = SmallUNet(), MODELS["3-D"][1]
    for graph in (script(model), torch.export.export(model, (x,)).module()):
        assert details(check(graph, x)) == {"": "its convolutions and linear layers"}


def test_linear_layers_in_any_model():
    model = randomized(nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3, bias=False)))
    for x in (noise(8), noise(5, 8), noise(3, 8, 40).mT):
        assert details(check(model, x)) == {"0": "linear", "2": "linear"}


def test_a_large_gelu_runs_on_tilewright():
    model = randomized(nn.Sequential(nn.Linear(8, 512), nn.GELU()))
    for x, on_pytorch in ((noise(2, 100, 8), False), (noise(2, 8), True)):
        fast = check(model, x, tolerance=2e-5)
        with torch.profiler.profile() as profiler:
            assert fast(x).stride() == model[0](x).stride()
        assert any(event.name == "aten::gelu" for event in profiler.events()) == on_pytorch
