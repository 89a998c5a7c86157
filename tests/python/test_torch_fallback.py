"""What Tilewright cannot take runs on PyTorch, with one warning that names the cause."""

import io

import pytest

import tilewright as tw
from torch_support import (
    THIRD_PARTY_WARNINGS,
    Net,
    SmallUNet,
    assert_same,
    check,
    conv,
    declined,
    details,
    falls_back,
    functional,
    nn,
    noise,
    randomized,
    script,
    timm_block,
    timm_model,
    torch,
    trace,
)

pytestmark = THIRD_PARTY_WARNINGS

X = noise(2, 2, 4, 6, 8)
MAP = noise(2, 8, 8, 24)


def convolutions():
    return randomized(nn.Sequential(conv(2), nn.BatchNorm3d(4), nn.ReLU(), nn.Dropout(), conv())), X


def swin():
    return timm_model(proj_drop_rate=0.5), noise(2, 3, 32, 32)


def seeded(function, *arguments):
    torch.manual_seed(0)
    return function(*arguments)


def under_autocast(model, x):
    with torch.autocast("cpu"):
        return model(x)


def tangent(model, x):
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.flip(0)))).tangent


def gradient(model, x):
    leaf = x.clone().requires_grad_()
    return torch.autograd.grad(model(leaf).square().sum(), leaf)[0]


def in_training(model, x):
    return model.train()(x), model.state_dict()


def flops(model, x):
    with pytest.importorskip("torch.utils.flop_counter").FlopCounterMode(display=False) as counter:
        model(x)
    return torch.tensor(counter.get_total_flops())


class Doubling(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return 2 * result if function in (torch.conv3d, functional.linear) else result


def doubled(model, x):
    with Doubling():
        return model(x)


class DoubledTensor(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return 2 * result if function in (torch.conv3d, functional.linear) else result


CALLS = {
    "autocast": under_autocast,
    "forward-mode": tangent,
    "requires gradients": gradient,
    "training mode": in_training,
    "vmap": lambda model, x: torch.vmap(model)(torch.stack([x, -x])),
    "torch.func": lambda model, x: torch.func.grad(lambda x: model(x).square().sum())(x),
    "float64": lambda model, x: model.double()(x.double()),
    "TorchDispatchMode": flops,
    "TorchFunctionMode": doubled,
    "DoubledTensor": lambda model, x: model(x.as_subclass(DoubledTensor)),
    "torch.jit.trace": lambda model, x: trace(model, x, check_trace=False)(2 * x),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:There is a performance drop")
@pytest.mark.parametrize("build", [convolutions, swin])
@pytest.mark.parametrize("cause", CALLS)
def test_calls(cause, build):
    model, x = build()
    fast = check(model.requires_grad_(False), x)
    with falls_back(cause):
        for _ in range(2):
            assert_same(seeded(CALLS[cause], fast, x), seeded(CALLS[cause], model, x), 1e-6)
    assert cause in declined(fast)[0].detail


def test_a_default_device_is_no_obstacle():
    model, x = convolutions()
    fast, expected = tw.torch.optimize(model), model(x)
    with torch.device("meta"):
        got = fast(x)
    assert_same(got, expected)


def test_a_compiled_call_warns_too():
    model, x = convolutions()
    torch.compiler.reset()
    compiled = torch.compile(tw.torch.optimize(model), fullgraph=True, backend="aot_eager")
    with falls_back("autocast"):
        assert_same(under_autocast(compiled, x), under_autocast(model, x), 0.02)


def test_the_mode_may_be_set():
    monai = pytest.importorskip("monai")
    model, x = convolutions()
    fast = tw.torch.optimize(model)
    with monai.networks.eval_mode(outer := nn.Sequential(fast, nn.Softmax(1))):
        assert_same(outer(x), model(x).softmax(1))
    assert fast.training
    assert_same(fast.eval()(x), model(x))
    assert not declined(fast)


def test_it_can_be_trained_and_then_runs_with_the_new_weights():
    model, x = convolutions()
    fast = check(model, x)
    with falls_back("training mode"):
        for each in (fast.requires_grad_(), model):
            seeded(each.train(), x).square().mean().backward()
            torch.optim.SGD(each.parameters(), 0.5).step()
    with torch.no_grad():
        assert_same(fast.eval()(x), model.eval()(x))
    assert not declined(fast)


def test_dropout_inside_a_swin_block():
    block = timm_block(proj_drop=0.5)
    fast = check(block, MAP)
    for module in (*fast.modules(), *block.modules()):
        module.train(True) if isinstance(module, nn.Dropout) else None
    with falls_back("training mode"):
        assert_same(seeded(fast, MAP), seeded(block, MAP), 1e-6)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda block: setattr(block.attn, "scale", 2.0), None),
        (lambda block: setattr(block.norm2, "eps", 1.0), None),
        (lambda block: setattr(block.mlp.fc1, "bias", None), None),
        (lambda block: setattr(block.mlp.act, "approximate", "tanh"), "approximation"),
        (lambda block: setattr(block.mlp.act, "__class__", nn.Tanh), "its act is a Tanh"),
        (lambda block: setattr(block.mlp, "act", nn.ReLU().eval()), "exchanged"),
        (lambda block: setattr(block.attn, "_get_rel_pos_bias", lambda: torch.zeros(1, 3, 16, 16)), "its own _get"),
        (lambda block: setattr(block, "attn_mask", None), "mask was changed"),
        (lambda block: block.attn_mask.data[-1].zero_(), "mask was changed"),
        (lambda block: setattr(block.attn, "num_heads", 1) or setattr(block.attn, "num_heads", 3), None),
    ],
)
def test_edits_of_a_swin_block(edit, cause):
    block = timm_block()
    fast = check(block, MAP)
    edit(block), edit(fast)
    with falls_back(cause) if cause else torch.no_grad():
        assert_same(fast(MAP), block(MAP), 2e-5)


def test_a_hook_on_every_module_runs_inside_a_swin_block():
    block = timm_block()
    fast = check(block, MAP)
    hook = nn.modules.module.register_module_forward_hook(lambda m, _, y: 2 * y if isinstance(m, nn.GELU) else y)
    with hook, falls_back("hook"):
        assert_same(fast(MAP), block(MAP), 1e-6)


@pytest.mark.parametrize("order", [(0, 3, 1, 2), (0, 2, 1, 3), (1, 2, 0, 3)])
def test_a_swin_block_keeps_the_strides_of_its_library(order):
    x = MAP.permute(order).contiguous().permute([order.index(axis) for axis in range(4)])
    other = pytest.importorskip("torchvision.models.swin_transformer").SwinTransformerBlock(24, 3, [4, 4], [2, 2])
    for block in (timm_block(), randomized(other)):
        assert check(block, x)(x).stride() == block(x).stride()


@pytest.mark.parametrize(
    ("name", "value"), [("stride", 2), ("stride", [2]), ("padding", 0), ("dilation", 2), ("kernel_size", (5, 5, 5))]
)
@pytest.mark.parametrize("options", [{"padding": 1}, {"padding": 1, "padding_mode": "replicate"}])
def test_edits_of_a_convolution(name, value, options):
    model = randomized(nn.Sequential(nn.Conv3d(2, 4, 3, **options)))
    fast = check(model, x := noise(1, 2, 6, 6, 6))
    setattr(model[0], name, value), setattr(fast[0], name, value)
    assert_same(fast(x), model(x))


def test_a_convolution_that_gets_its_own_method():
    model, x = convolutions()
    fast = check(model, x)
    for each in (model, fast):
        each[0]._conv_forward = lambda x, weight, bias: functional.conv3d(x, -weight)
    with falls_back("its own _conv_forward"):
        assert_same(fast(x), model(x))


def test_nothing_to_replace():
    model = randomized(nn.Sequential(nn.Conv1d(2, 4, 1), nn.GroupNorm(2, 4)))
    with falls_back("replaced nothing.*no convolution"):
        fast = check(model, X[:, :, 0, 0], tolerance=0)
    assert [entry.status for entry in tw.torch.report(fast)] == ["kept"] * 2


def test_a_symbolic_trace_keeps_its_layers():
    model, x = convolutions()
    assert details(check(torch.fx.symbolic_trace(model), x))["0"] == "conv3d with BatchNorm, activation"


@pytest.mark.parametrize("build", [convolutions, swin])
def test_scripting_gives_the_plain_model(build):
    model, x = build()
    fast = tw.torch.optimize(model)
    before = details(fast)
    with falls_back("TorchScript"):
        assert_same(script(fast)(x), model(x))
    assert details(fast) == before


def test_onnx_export_gives_the_plain_model():
    onnx, reference = pytest.importorskip("onnx"), pytest.importorskip("onnx.reference")
    model, file = SmallUNet(), io.BytesIO()
    with falls_back("ONNX"):
        program = torch.onnx.export(tw.torch.optimize(model), (X,), input_names=["x"], dynamo=True, verbose=False)
    onnx.save(program.model_proto, file)
    (got,) = reference.ReferenceEvaluator(file.getvalue()).run(None, {"x": X.numpy()})
    assert_same(torch.tensor(got), model(X))


def test_the_report_is_true():
    layers = {"one": nn.PReLU(), "many": nn.PReLU(4), "untracked": nn.BatchNorm3d(4, track_running_stats=False)}
    fast = check(Net(lambda m, x: m.untracked(m.many(m.one(m.a(x)))), a=conv(2), **layers), X)
    fast.added = conv()
    assert [(entry.name, entry.status) for entry in tw.torch.report(fast)] == [
        ("a", "replaced"),
        ("one", "fusable"),
        ("many", "fusable"),
        ("untracked", "kept"),
        ("added", "kept"),
    ]
    assert details(fast)["a"] == "conv3d with activation"
