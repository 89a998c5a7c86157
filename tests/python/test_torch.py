import numpy as np
import pytest

import tilewright as tw
from support import FLOATS, Producer, assert_close, draw, swin_arguments
from tilewright import _reference as reference

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_tensor(result, expected, dtype="float32"):
    assert type(result) is torch.Tensor
    assert result.dtype == getattr(torch, dtype)
    assert_close(result.float().numpy().astype(dtype), np.asarray(expected), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_strided_tensors(dtype):
    a = torch.randn(3, 40, 21).to(getattr(torch, dtype))[1:, ::2].mT
    b = torch.randn(20, 9).to(a.dtype).expand(2, 20, 9)
    for weight in (b, tw.constant(b), Producer(b)):
        result = tw.matmul(a, weight)
        assert result.data_ptr() % 64 == 0
        assert_tensor(result, a.double() @ b.double(), dtype)


def test_the_first_argument_sets_the_kind(rng):
    a = draw(rng, (4, 4))
    assert_tensor(tw.matmul(torch.tensor(a), a, out_dtype=torch.bfloat16), reference.matmul(a, a), "bfloat16")
    assert_tensor(tw.matmul(tw.constant(torch.tensor(a)), a), reference.matmul(a, a))
    assert type(tw.matmul(a, torch.tensor(a))) is np.ndarray


def test_bfloat16_goes_back_through_dlpack():
    class Named(Producer):
        def __array_namespace__(self):
            return torch

    a = torch.ones(2, 3, dtype=torch.bfloat16)
    assert_tensor(tw.matmul(Named(a), a.T), np.full((2, 2), 3), "bfloat16")


def test_scalar_and_empty_results():
    assert_tensor(tw.matmul(torch.ones(3), torch.ones(3)), 3)
    assert_tensor(tw.matmul(torch.ones(2, 0), torch.ones(0, 3)), np.zeros((2, 3)))
    assert_tensor(tw.matmul(torch.ones(0, 2), tw.constant(torch.ones(2, 0))), np.zeros((0, 0)))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "options",
    [
        {"padding": "same", "dilation": (1, 2, 1)},
        {"padding": "valid", "groups": 2},
        {"padding": (0, 1, 2), "stride": (2, 1, 3)},
    ],
)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_conv3d_matches_the_module(options, batch):
    layer = torch.nn.Conv3d(4, 6, (2, 3, 4), **options)
    x = torch.randn(*batch, 4, 6, 7, 8)
    result = tw.conv3d(x, layer.weight, layer.bias, **options)
    assert not result.requires_grad
    assert_tensor(result, layer.double()(x.double()).detach())


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last_3d])
def test_conv3d_keeps_the_memory_format(channels, memory_format):
    x = torch.randn(2, channels, 4, 5, 6).to(memory_format=memory_format)
    weight = torch.randn(4, channels, 3, 3, 3)
    result = tw.conv3d(x, weight)
    assert result.is_contiguous(memory_format=memory_format)
    assert_tensor(result, torch.nn.functional.conv3d(x.double(), weight.double()))


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2},
        {"stride": (1, 3, 4), "padding": (0, 1, 2), "output_padding": (0, 2, 1), "groups": 2},
        {"dilation": (3, 2, 1), "output_padding": (2, 1, 0)},
    ],
)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_conv_transpose3d_matches_the_module(options, batch):
    layer = torch.nn.ConvTranspose3d(4, 6, (2, 2, 3), **options)
    x = torch.randn(*batch, 4, 3, 4, 5)
    result = tw.conv_transpose3d(x, layer.weight, layer.bias, **options)
    assert_tensor(result, layer.double()(x.double()).detach())


def test_group_norm_matches_the_functions():
    x, (weight, bias) = torch.randn(2, 6, 3, 4, 5), torch.randn(2, 6)
    wide = {"weight": weight.double(), "bias": bias.double(), "eps": 0.1}
    assert_tensor(tw.group_norm(x, 2, weight, bias, 0.1), torch.nn.functional.group_norm(x.double(), 2, **wide))
    assert_tensor(tw.group_norm(x, None, weight, bias, 0.1), torch.nn.functional.instance_norm(x.double(), **wide))


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "silu", "gelu"])
def test_activations_match_the_functions(name):
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e38, -3e38, 90, -90, *torch.linspace(-8, 8, 99)])
    result = tw.conv3d(x.view(1, 1, 1, -1), torch.ones(1, 1, 1, 1, 1), activation=name).flatten()
    expected = getattr(torch.nn.functional, name)(x.double())
    torch.testing.assert_close(result.double(), expected, rtol=2e-6, atol=2e-7, equal_nan=True)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last_3d])
def test_a_fused_residual_block_matches_its_modules(memory_format):
    first, second = (torch.nn.Conv3d(16, 16, 3, padding=1) for _ in range(2))
    norms = [torch.nn.GroupNorm(4, 16), torch.nn.InstanceNorm3d(16, affine=True)]
    for norm in norms:
        torch.nn.init.normal_(norm.weight)
        torch.nn.init.normal_(norm.bias)
    x = torch.randn(2, 16, 6, 8, 10).to(memory_format=memory_format)

    y, statistics = tw.conv3d(x, first.weight, first.bias, padding=1, statistics=True)
    assert type(statistics) is torch.Tensor
    between = tw.Norm(4, norms[0].weight, norms[0].bias, statistics=statistics, activation="silu")
    y, statistics = tw.conv3d(y, second.weight, second.bias, padding=1, input_norm=between, statistics=True)
    tw.group_norm(y, None, norms[1].weight, norms[1].bias, statistics=statistics, residual=x, activation="relu", out=y)

    block = torch.nn.Sequential(first, norms[0], torch.nn.SiLU(), second, norms[1]).double()
    assert y.is_contiguous(memory_format=memory_format)
    assert_tensor(y, (block(x.double()) + x).relu().detach())


def test_swin(rng):
    arguments, geometry = swin_arguments(rng), {"heads": 2, "size": (6, 4), "window": (2, 2)}
    results = tw.swin_ln_qkv_quant(*map(torch.tensor, arguments.values()), **geometry)
    assert_tensor(torch.stack(results), reference.swin_ln_qkv_quant(**arguments, **geometry))


def test_out_under_inference_mode():
    with torch.inference_mode():
        whole = torch.zeros(2, 6)
        out = whole[:, ::2]
        assert tw.matmul(torch.ones(2, 4), torch.ones(4, 3), out=out) is out
    assert whole.tolist() == [[4, 0] * 3] * 2


def test_autograd_notices_an_overwritten_tensor():
    saved = torch.ones(2, 2)
    loss = (torch.ones(2, 2, requires_grad=True) * saved).sum()
    tw.matmul(torch.ones(2, 2), torch.ones(2, 2), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_tracing_is_refused():
    with pytest.raises(ValueError, match="cannot record"):
        torch.jit._trace.trace(lambda x: tw.matmul(x, x), torch.ones(2, 2))


@pytest.mark.parametrize(
    ("error", "message", "name", "spoil"),
    [
        (ValueError, "out must not require gradients", "out", torch.nn.Parameter),
        (ValueError, "a must be on the CPU or a CUDA device, got device meta", "a", lambda t: t.to("meta")),
        (TypeError, "b has the unsupported dtype torch.float64", "b", torch.Tensor.double),
        (TypeError, "must be a strided tensor", "a", torch.Tensor.to_sparse),
        (ValueError, "resolve_neg", "a", lambda t: torch.complex(t, t).conj().imag),
        (TypeError, "out_dtype has the unsupported dtype torch.bool", "out_dtype", lambda _: torch.bool),
    ],
)
def test_refuses(error, message, name, spoil):
    with pytest.raises(error, match=message):
        tw.matmul(**{"a": torch.ones(2, 2), "b": torch.ones(2, 2), name: spoil(torch.ones(2, 2))})
