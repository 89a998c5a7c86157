"""An optimised module's life: weights, modes, the report, compilers, copies, files and workers."""

import copy
import gc
import io
import multiprocessing
import pickle
import weakref

import pytest
import safetensors

import tilewright as tw
from torch_support import (
    THIRD_PARTY_WARNINGS,
    SmallUNet,
    assert_same,
    check,
    details,
    nn,
    noise,
    randomized,
    rewrite,
    torch,
)

pytestmark = THIRD_PARTY_WARNINGS

X = noise(1, 2, 4, 6, 8)


@pytest.fixture
def model():
    return SmallUNet()


@pytest.fixture
def fast(model):
    return check(model, X)


def test_the_original_is_left_alone(model):
    before = model(X)
    fast = tw.torch.optimize(model.train())
    fast.up.weight.zero_()
    assert all(module.training and "forward" not in vars(module) for module in model.modules())
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert_same(model.eval()(X), before, 0)
    assert type(fast) is SmallUNet
    assert fast.state_dict().keys() == model.state_dict().keys()


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_load_state_dict_leaves_nothing_stale(model, mode, assign):
    with mode():
        fast = check(model, X)
        for name in ("down.1.running_var", "down.0.weight", "up.weight", "top.1.bias", "head.0.bias"):
            tensor = model.state_dict()[name]
            tensor.view(-1)[-1] += 5
            fast.load_state_dict(copy.deepcopy(model.state_dict()), assign=assign)
            assert_same(fast(X), model(X))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.detach().view(-1)[7].add_(5),
        lambda layer: layer.weight.data.mul_(2),
        lambda layer: setattr(layer.weight, "data", layer.weight.data.flip(0)),
        lambda layer: setattr(layer, "bias", None),
    ],
)
def test_changes_in_place_show(model, fast, change):
    for each in (model, fast):
        change(each.down[0])
    assert_same(fast(X), model(X))


def test_a_dropped_model_is_freed(model):
    fast = check(model, X)
    weight = weakref.ref(fast.down[0].weight.untyped_storage())
    del fast
    gc.collect()
    assert weight() is None


def test_the_operators_have_no_gradient():
    x = X.clone().requires_grad_()
    with pytest.raises(RuntimeError, match="has no gradient"):
        torch.ops.tilewright.conv3d(x, noise(1, 2, 1, 1, 1), None, [1] * 3, [0] * 6, [1] * 3, 1).sum().backward()


def test_only_modules_are_optimised(model):
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module, got dict"):
        tw.torch.optimize({})
    with pytest.raises(TypeError, match=r"what tilewright\.torch\.optimize returned"):
        tw.torch.report(model)


def test_optimising_twice(fast):
    assert details(check(fast, X)) == details(fast)


def test_the_printed_report(model):
    model.extra = nn.Conv1d(1, 1, 1)
    assert [line.split()[:5] for line in str(tw.torch.report(tw.torch.optimize(model))).splitlines()] == [
        ["replaced", "4", "x", "Conv3d", "top.0,"],
        ["replaced", "1", "x", "ConvTranspose3d", "up"],
        ["fusable", "1", "x", "InstanceNorm3d", "top.1"],
        ["fusable", "1", "x", "BatchNorm3d", "down.1"],
        ["fusable", "1", "x", "GroupNorm", "head.1"],
        ["kept", "1", "x", "Conv1d", "extra"],
    ]


def operators(graph):
    return [str(node.target).split(".")[1] for node in graph.nodes if str(node.target).startswith("tilewright.")]


@pytest.mark.parametrize("strict", [False, True])
def test_export(model, fast, strict):
    if strict and torch.__version__ < "2.9":  # Its strict mode does not follow the outermost module's own forward.
        fast = nn.Sequential(fast)
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(fast, (X.repeat(2, 1, 1, 1, 1),), dynamic_shapes=shapes, strict=strict)
    assert operators(program.graph) == ["conv3d", "conv3d", "conv_transpose3d", "conv3d", "conv3d"]
    file = io.BytesIO()
    torch.export.save(program, file)
    x = noise(3, 2, 4, 6, 8)
    assert_same(torch.export.load(file).module()(x), model(x))


def test_compile_makes_one_graph(model, fast):
    graphs = []
    compiled = torch.compile(fast, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for x in (X, noise(2, 2, 6, 4, 4)):
        assert_same(compiled(x), model(x))
    assert len(operators(graphs[0].graph)) == 5


@pytest.mark.linux
def test_inductor(model, fast):
    compiled = torch.compile(fast.down, fullgraph=True)
    x = noise(1, 8, 4, 4, 4)
    assert_same(compiled(x), model.down(x))
    fast.load_state_dict(randomized(model, 5).state_dict())
    assert_same(compiled(x), model.down(x))


def test_a_compiled_part(model, fast):
    fast.down = torch.compile(fast.down, backend="aot_eager")
    assert_same(fast(X), model(X))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
def test_the_operators_are_registered_correctly(layout):
    arguments = X.to(memory_format=layout), noise(2, 2, 3, 3, 3), noise(2), [2, 1, 1], [1] * 6, [1] * 3, 1
    torch.library.opcheck(torch.ops.tilewright.conv3d, arguments)
    torch.library.opcheck(torch.ops.tilewright.conv_transpose3d, (*arguments, [1, 0, 0]))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda fast: pickle.loads(pickle.dumps(fast))])
def test_copies_are_optimised_and_independent(fast, duplicate):
    expected, other = fast(X), duplicate(fast)
    fast.up.weight.zero_()
    assert_same(other(X), expected, 0)
    assert details(other) == details(fast)
    assert other.eval() is other


def test_save_and_load(fast, tmp_path):
    tw.torch.save(fast, path := tmp_path / "model.safetensors")
    assert list(tmp_path.iterdir()) == [path]
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["tilewright.version"] == "1"
        assert set(file.keys()) == {name for name in fast.state_dict() if not name.startswith("shared.")}
        assert torch.equal(file.get_tensor("down.0.weight"), fast.down[0].weight)
    assert_same(tw.torch.load(randomized(SmallUNet(), 3), path)(X), fast(X), 0)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda tensors, metadata: metadata.update({"tilewright.version": "3"}), "format version 3"),
        (lambda tensors, metadata: metadata.pop("tilewright.version"), "not written by"),
        (lambda tensors, metadata: metadata.update({"tilewright.int8": "3"}), "not a list of names"),
        (lambda tensors, metadata: metadata.update({"tilewright.int8": '["up"]'}), "up, which is not a Swin block"),
        (lambda tensors, metadata: tensors.pop("up.bias"), r"lacks up\.bias"),
        (lambda tensors, metadata: tensors.update(spare=noise(1)), "has no spare"),
        (lambda tensors, metadata: tensors.update({"up.bias": noise(3)}), r"up\.bias is torch\.float32 \(3,\)"),
    ],
)
def test_a_wrong_file_is_refused(model, fast, tmp_path, spoil, message):
    tw.torch.save(fast, path := tmp_path / "model.safetensors")
    rewrite(path, spoil)
    with pytest.raises(ValueError, match=message):
        tw.torch.load(model, path)


def test_other_files_are_refused(model, fast, tmp_path):
    torch.save(model.state_dict(), path := tmp_path / "model.pt")
    with pytest.raises(ValueError, match="not a safetensors file"):
        tw.torch.load(model, path)
    with pytest.raises(FileNotFoundError):
        tw.torch.load(model, tmp_path / "missing")
    with pytest.raises(FileNotFoundError, match="no folder"):
        tw.torch.save(fast, tmp_path / "missing" / "model.safetensors")


def work(fast, x):
    torch.set_num_threads(1)  # PyTorch's own operators need this after a fork.
    return fast(x).numpy()


@pytest.mark.parametrize("method", [pytest.param("fork", marks=pytest.mark.linux), "spawn"])
def test_workers(fast, method):
    x = noise(1, 2, 16, 32, 32)
    expected = fast(x)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_same(torch.from_numpy(pool.apply_async(work, (fast, x)).get(120)), expected, 0)
    assert_same(fast(x), expected, 0)
