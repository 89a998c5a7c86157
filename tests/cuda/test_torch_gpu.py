"""What only a real GPU can show. `make gpu-check` runs this; TILEWRIGHT_TEST_DEVICE=cpu checks the tests themselves."""

import itertools
import os

import pytest
import torch
from torch.nn import functional

import tilewright as tw

DEVICE = os.environ.get("TILEWRIGHT_TEST_DEVICE", "cuda")
FLOATS = [torch.float32, torch.float16, torch.bfloat16]
needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="needs CUDA")


def integers(*shape, dtype=torch.float32):
    """So small that float32 sums them exactly."""
    return torch.randint(-3, 4, shape).to(DEVICE, dtype)


def wide(tensor):
    return tensor.cpu().double()


def assert_rounds_from(result, expected):
    assert result.device.type == DEVICE
    torch.testing.assert_close(result.cpu(), expected.to(result.dtype), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (1, 70, 33), (33, 1, 1), (49, 32, 49), (64, 128, 96)])
def test_matmul_in_every_order_and_alignment(dtype, m, k, n):
    def stored(order, skew, *shape):
        extents = [shape[axis] for axis in order]
        flat = integers(skew + shape[0] * shape[1] * shape[2], dtype=dtype)
        return flat[skew:].view(extents).permute([order.index(axis) for axis in range(3)])

    for order, skew in itertools.product(itertools.permutations(range(3)), (0, 1)):
        a, b = stored(order, skew, 3, m, k), stored(order, skew, 3, k, n)
        assert_rounds_from(tw.matmul(a, b), wide(a) @ wide(b))
        assert_rounds_from(tw.matmul(a[:1], tw.constant(b)), wide(a[:1]) @ wide(b))
        if dtype != torch.int8:
            assert_rounds_from(tw.matmul(a, b, out=stored(order, skew, 3, m, n)), wide(a) @ wide(b))


def test_scale_to_int8():
    a, b, scale = integers(2, 9, 40, dtype=torch.float16), integers(2, 40, 24, dtype=torch.float16), integers(48) * 1.5
    expected = (wide(a) @ wide(b)).transpose(0, 1).reshape(9, 1, 48) * wide(scale)
    assert_rounds_from(tw.transpose_batch_matmul(a, b, scale=scale), expected.round().clamp(-128, 127))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize(("stride", "padding", "dilation", "groups"), [(1, 1, 1, 1), (2, 0, 1, 2), (1, "same", 3, 8)])
def test_conv3d(dtype, order, stride, padding, dilation, groups):
    x = integers(2, 8, 7, 9, 10, dtype=dtype).contiguous(memory_format=order)
    weight, bias = integers(16, 8 // groups, 3, 3, 3, dtype=dtype), integers(16, dtype=dtype)
    options = stride, padding, dilation, groups
    expected = functional.conv3d(wide(x), wide(weight), wide(bias), *options)
    assert_rounds_from(tw.conv3d(x, weight, bias, *options, algorithm="direct"), expected)
    residual = integers(*expected.shape, dtype=dtype)
    fused = tw.conv3d(x, weight, bias, *options, residual=residual, activation="relu", algorithm="direct")
    assert_rounds_from(fused, (expected + wide(residual)).relu())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize(("inputs", "outputs", "kernel"), [(1, 5, (3, 3, 3)), (3, 70, (3, 7, 7)), (256, 64, (1, 1, 1))])
def test_a_first_or_pointwise_layer_adds_its_bias_before_it_rounds(dtype, order, inputs, outputs, kernel):
    x = (15 * integers(2, inputs, 8, 27, 28, dtype=dtype) + 1).contiguous(memory_format=order)
    weight = (5 * integers(outputs, inputs, *kernel, dtype=dtype)).contiguous(memory_format=order)
    bias, padding = integers(outputs, dtype=dtype), [extent // 2 for extent in kernel]
    expected = functional.conv3d(wide(x), wide(weight), wide(bias), 1, padding)
    assert_rounds_from(tw.conv3d(x, weight, bias, 1, padding, algorithm="direct"), expected)


@pytest.mark.parametrize("dtype", FLOATS[1:])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize(("inputs", "outputs", "side"), [(133, 17, 5), (136, 1, 1), (1024, 8, 1), (64, 96, 9)])
@pytest.mark.parametrize(("kernel", "stride", "groups"), [(1, 1, 1), (3, 1, 1), (1, 2, 1), (1, 1, 3)])
def test_no_engine_rounds_before_the_bias(dtype, order, inputs, outputs, side, kernel, stride, groups):
    x = (15 * integers(1, groups * inputs, side, side, side, dtype=dtype) + 1).contiguous(memory_format=order)
    weight = integers(groups * outputs, inputs, kernel, kernel, kernel, dtype=dtype).contiguous(memory_format=order)
    bias = integers(groups * outputs, dtype=dtype) + 0.25
    options = {"stride": stride, "padding": kernel // 2, "groups": groups}
    expected = functional.conv3d(wide(x), wide(weight), wide(bias), **options)
    options["algorithm"] = "direct"
    assert_rounds_from(tw.conv3d(x, weight, bias, **options), expected)
    assert_rounds_from(tw.conv3d(x, weight, bias, **options, out_dtype=torch.float32), expected)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32])
def test_trans_data_with_odd_extents(dtype):
    x = integers(2, 35, 3, 19, 21, dtype=dtype)
    blocked = tw.trans_data(x, "NCDHW", "NDC1HWC0", c0=16)
    padded = functional.pad(wide(x), (0, 0, 0, 0, 0, 0, 0, 13))
    assert_rounds_from(blocked, padded.unflatten(1, (3, 16)).permute(0, 3, 1, 4, 5, 2))
    assert_rounds_from(tw.trans_data(blocked, "NDC1HWC0", "NDHWC", shape=x.shape), wide(x).permute(0, 2, 3, 4, 1))


def test_float32_keeps_all_its_bits_unless_tf32_is_allowed():
    a = torch.full((256, 256), 1 + 2**-14, device=DEVICE)
    assert_rounds_from(tw.matmul(a, torch.eye(256, device=DEVICE)), wide(a))
    volume, weight = a.view(1, 16, 16, 16, 16), torch.eye(16, device=DEVICE).view(16, 16, 1, 1, 1)
    assert_rounds_from(tw.conv3d(volume, weight), wide(volume))


@needs_cuda
def test_work_is_queued_on_the_current_stream():
    a, b = integers(64, 64), integers(64, 64)
    tw.matmul(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(1 << 29)
        result = tw.matmul(a.mul_(2), b)
        assert not torch.cuda.current_stream().query()
        assert_rounds_from(result, wide(a) @ wide(b))


@needs_cuda
def test_a_workspace_is_borrowed_from_pytorch_and_given_back():
    x, weight = integers(1, 8, 20, 20, 20, dtype=torch.float16), integers(8, 8, 3, 3, 3, dtype=torch.float16)
    out = tw.conv3d(x, weight)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    tw.conv3d(x, weight, out=out)
    assert torch.cuda.max_memory_allocated() > held == torch.cuda.memory_allocated()


@needs_cuda
def test_a_graph_replays_on_new_values():
    x, weight, bias = integers(1, 4, 5, 6, 7), integers(8, 4, 1, 1, 1), integers(7)
    square = integers(7, 7)

    def layers():
        return tw.trans_data(tw.matmul(tw.conv3d(x, weight), square, bias=bias), "NCDHW", "NDHWC")

    layers()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = layers()
    x.copy_(integers(*x.shape))
    graph.replay()
    expected = functional.conv3d(wide(x), wide(weight)) @ wide(square) + wide(bias)
    assert_rounds_from(result, expected.permute(0, 2, 3, 4, 1))
