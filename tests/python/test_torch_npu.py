"""The two functions of torch_npu."""

import pytest

import tilewright as tw
from torch_support import THIRD_PARTY_WARNINGS, assert_same, noise, torch

pytestmark = THIRD_PARTY_WARNINGS

M, B, K, N = 5, 4, 32, 16
X1, X2 = noise(M, B, K), noise(B, K, N, seed=2)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 1e-3), (torch.bfloat16, 4e-3)])
@pytest.mark.parametrize("factor", [1, 4])
def test_product(dtype, tolerance, factor):
    x1, x2 = X1.to(dtype), X2.to(dtype)
    expected = torch.einsum("mbk,bkn->mbn", x1.double(), x2.double()).to(dtype)
    if factor > 1:
        expected = expected.reshape(M, factor, -1).transpose(0, 1)
    multiply = tw.torch.npu_transpose_batchmatmul
    assert_same(multiply(x1, x2, perm_x1=[1, 0, 2], batch_split_factor=factor), expected, tolerance)
    assert_same(multiply(x1.transpose(0, 1), x2.mT, perm_x2=[0, 2, 1], batch_split_factor=factor), expected, tolerance)


def test_scaled_product():
    x1, x2, scale = X1.round().half(), X2.round().half(), 2.0 ** (torch.arange(B * N) % 6 - 1)
    words = tw.torch.npu_trans_quant_param(scale)
    got = tw.torch.npu_transpose_batchmatmul(x1, x2, scale=words, perm_x1=[1, 0, 2])
    expected = torch.einsum("mbk,bkn->mbn", x1.float(), x2.float()).reshape(M, 1, -1) * scale
    assert_same(got, expected.round().clamp(-128, 127).to(torch.int8), 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"perm_x1": [2, 1, 0]}, "perm_x1 should be"),
        ({"perm_x2": [1, 0, 2]}, "perm_x2 should be"),
        ({"perm_y": [0, 1, 2]}, "perm_y should be"),
        ({"input": X1.double()}, "input's type supported for float16, float32 and bfloat16"),
        ({"weight": X2.int()}, "weight's type supported for float16, float32 and bfloat16"),
        ({"input": X1[0]}, "3 axes"),
        ({"weight": X2[:2]}, "same batch"),
        ({"batch_split_factor": 0}, "should divide N"),
        ({"weight": X2[..., :6], "batch_split_factor": 4}, "should divide N = 6"),
        ({"scale": torch.full((B * N,), 2)}, "scale words, but it holds the plain integer 2"),
        ({"batch_split_factor": 2, "scale": torch.ones(B * N)}, "must be 1 when there is a scale"),
    ],
)
def test_bad_products(change, message):
    with pytest.raises(RuntimeError, match=message):
        tw.torch.npu_transpose_batchmatmul(**{"input": X1, "weight": X2, "perm_x1": [1, 0, 2], **change})


def test_scale_words():
    words, tensor = tw.torch.npu_trans_quant_param, torch.tensor
    assert words(tensor([1.0, 0.1])).tolist() == [0x40003F800000, 0x40003DCCC000]
    assert words(tensor([0.5]), tensor([-3.0, 0.0])).tolist() == [0x7FA03F000000, 0x40003F000000]
    assert words(tensor([[0.5, 0.5]]), tensor([-3.0])).tolist() == [[0x7FA03F000000] * 2]
    assert [words(tensor([0.9999]), round_mode=mode).item() for mode in (0, 1)] == [0x40003F7FE000, 0x40003F800000]
    assert words(tensor([1.0])).dtype == torch.int64


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.tensor([float("nan")]),), "finite"),
        ((torch.ones(2).half(),), "float32"),
        ((torch.ones(0),), "not be empty"),
        ((torch.ones(2), torch.ones(3)), "one for each scale"),
        ((torch.ones(2, 2), torch.ones(2)), "one row"),
        ((torch.ones(2), None, 2), "round_mode"),
    ],
)
def test_bad_scale_words(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        tw.torch.npu_trans_quant_param(*arguments)


def test_they_compile():
    def scaled(x1, x2, scale):
        words = tw.torch.npu_trans_quant_param(scale)
        return tw.torch.npu_transpose_batchmatmul(x1, x2, scale=words, perm_x1=[1, 0, 2])

    arguments = X1, X2, torch.ones(B * N)
    assert_same(torch.compile(scaled, fullgraph=True, backend="aot_eager")(*arguments), scaled(*arguments), 0)
