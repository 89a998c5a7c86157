"""The operators that the command line offers."""

import math
from dataclasses import replace

import tilewright as tw
from tilewright._cli.notation import parse_activation, parse_dtype, parse_integers, parse_padding, parse_reals
from tilewright._cli.signature import Arguments, Holds, Operator, Setting, Tensor
from tilewright._core import _activations
from tilewright._reference import Windows

OUT_DTYPE = Setting("out_dtype", "The dtype of the result.", parse_dtype, "DTYPE")
GROUPS = Setting("groups", "Channel groups; 1 by default.", int)
EPS = Setting("eps", "Added to the variance; 1e-5 by default.", float, "X")
ACTIVATION_FORMS = ", ".join(
    f"{name}, {name}:{parameter.upper()}" if parameter else name for name, parameter in _activations.items()
)
ACTIVATION = Setting("activation", f"One of {ACTIVATION_FORMS}.", parse_activation, "NAME")


def operands(left: str, left_shape: str, right: str, right_shape: str) -> list[Tensor]:
    return [
        Tensor(left, left_shape, Holds.FLOATS_OR_INT8, "argument"),
        Tensor(right, right_shape, Holds.FLOATS_OR_INT8, "argument", weight=True),
    ]


def per_column(shape: str) -> list[Tensor]:
    return [
        Tensor("bias", f"{shape}, added to the sums.", Holds.BIAS),
        Tensor("scale", f"{shape}, floats or scale words, applied after the bias.", Holds.SCALES),
    ]


MATMUL = Operator(
    tw.matmul,
    "(A @ B + bias) * scale, as numpy.matmul.",
    [*operands("a", "[...,M,K]", "b", "[...,K,N]"), *per_column("[N]")],
    [Setting("strassen", "Allow Strassen's method on large float32 products."), OUT_DTYPE],
    ("a.npy b.npy -o product.npy", "512x768 768x3072 --dtype bfloat16"),
    lambda arguments, shape: 2 * math.prod(shape) * arguments["a"].shape[-1],
)

BATCH_MATMUL = Operator(
    tw.batch_matmul,
    "LHS @ RHS, with either stored transposed.",
    operands("lhs", "[...,M,K]", "rhs", "[...,K,N]"),
    [Setting("adj_x", "LHS is stored as [...,K,M]."), Setting("adj_y", "RHS is stored as [...,N,K]."), OUT_DTYPE],
    ("qk.npz:q qk.npz:k --adj-y -o scores.npy", "12x384x64 12x384x64 --adj-y"),
    lambda arguments, shape: 2 * math.prod(shape) * arguments["lhs"].shape[-2 if "adj_x" in arguments else -1],
)

TRANSPOSE_BATCH_MATMUL = Operator(
    tw.transpose_batch_matmul,
    "A batched product with axes in any order.",
    [*operands("x1", "[B,M,K] once permuted", "x2", "[B,K,N] once permuted"), *per_column("[N] or [B*N]")],
    [
        Setting("perm_x1", "0,1,2 by default.", parse_integers, "I,J,K"),
        Setting("perm_x2", "0,1,2 by default.", parse_integers, "I,J,K"),
        Setting("perm_y", "Applied to the [B,M,N] product; 1,0,2 by default.", parse_integers, "I,J,K"),
        Setting("batch_split_factor", "With F > 1 the result is [F,M,B*N/F].", int, "F"),
        OUT_DTYPE,
    ],
    ("qk.npz:q qk.npz:k --perm-x2 0,2,1 -o scores.npy", "512x16x512 16x512x128 --perm-x1 1,0,2"),
    lambda arguments, shape: 2 * math.prod(shape) * arguments["x1"].shape[arguments.get("perm_x1", (0, 1, 2))[2]],
)

VOLUME = Tensor("x", "[N,C,D,H,W] or [C,D,H,W], unless --layout says otherwise", place="argument")
CHANNEL_BIAS = Tensor("bias", "[Cout].")
RESIDUAL = Tensor("residual", "Of the result's shape; added before the activation.")
STRIDE = Setting("stride", "One number, or D,H,W; 1 by default.", parse_integers)
DILATION = replace(STRIDE, name="dilation")
VOLUME_SETTINGS = [
    ACTIVATION,
    Setting("layout", "Of X: NCDHW (the default), NDHWC or NDC1HWC0.", str.upper, "FORMAT"),
    Setting("out_layout", "Of the result; by default that of X.", str.upper, "FORMAT"),
    Setting("c0", "The channel block of an NDC1HWC0 result.", int),
    OUT_DTYPE,
]
NORM_TENSORS = [
    Tensor("weight", "[C], the norm's factors."),
    Tensor("bias", "[C], the norm's offsets."),
    Tensor("statistics", "[N,C,2], as conv3d writes them; they save a pass over X.", Holds.MOMENTS),
]
NORM_SETTINGS = [Setting("num_groups", "The norm's groups; by default one per channel.", int), EPS]


def logical_weight(arguments: Arguments) -> tuple[int, ...]:
    return tuple(arguments.get("weight_shape", arguments["weight"].shape))


def voxels(stored: tuple[int, ...], layout: str) -> int:
    """Of all batch items together."""
    channel_axes = {"NCDHW": (-4,), "NDHWC": (-1,), "NDC1HWC0": (-4, -1)}[layout]
    return math.prod(stored[axis] for axis in range(-len(stored), 0) if axis not in channel_axes)


CONV3D = Operator(
    tw.conv3d,
    "3-D convolution, and the layers around it.\n\n"
    "It computes activation(convolution(input_norm(X)) + bias + residual). Any --input-norm option turns that norm on.",
    [
        VOLUME,
        Tensor("weight", "[Cout,Cin/groups,kD,kH,kW]", place="argument", weight=True),
        CHANNEL_BIAS,
        RESIDUAL,
        *(replace(each, name=f"input_norm.{each.name}") for each in NORM_TENSORS),
    ],
    [
        STRIDE,
        Setting("padding", "One number, D,H,W, three before,after pairs, same or valid; 0 by default.", parse_padding),
        DILATION,
        GROUPS,
        *VOLUME_SETTINGS,
        Setting("algorithm", "auto (the default), direct or winograd.", str, "NAME"),
        Setting("weight_layout", "NCDHW (the default), NDHWC or FRACTAL_Z_3D.", str.upper, "FORMAT"),
        Setting("weight_shape", "The logical shape of a FRACTAL_Z_3D weight.", parse_integers, "SHAPE"),
        Setting("statistics", "Also give each output channel's mean and variance."),
        *(replace(each, name=f"input_norm.{each.name}") for each in [*NORM_SETTINGS, ACTIVATION]),
    ],
    (
        "scan.npy model.safetensors:conv.weight --bias model.safetensors:conv.bias --padding same -o features.npy",
        "1x32x32x32x32 64x32x3x3x3 --padding 1",
    ),
    lambda arguments, shape: (
        2
        * math.prod(logical_weight(arguments))
        * voxels(shape, arguments.get("out_layout", arguments.get("layout", "NCDHW")))
    ),
    bundles={"input_norm": tw.Norm},
)

CONV_TRANSPOSE3D = Operator(
    tw.conv_transpose3d,
    "Transposed 3-D convolution.",
    [VOLUME, Tensor("weight", "[Cin,Cout/groups,kD,kH,kW]", place="argument", weight=True), CHANNEL_BIAS],
    [
        STRIDE,
        Setting("padding", "One number, or D,H,W; 0 by default.", parse_integers),
        Setting("output_padding", "One number, or D,H,W; 0 by default.", parse_integers),
        DILATION,
        GROUPS,
        *VOLUME_SETTINGS,
        Setting("algorithm", "auto (the default) or direct.", str, "NAME"),
    ],
    ("scan.npy model.safetensors:up.weight --stride 2 -o larger.npy", "1x64x16x16x16 64x32x2x2x2 --stride 2"),
    lambda arguments, shape: (
        2 * arguments["weight"].size * voxels(arguments["x"].shape, arguments.get("layout", "NCDHW"))
    ),
)

GROUP_NORM = Operator(
    tw.group_norm,
    "activation(GroupNorm(X) + residual).",
    [VOLUME, *NORM_TENSORS, RESIDUAL],
    [*NORM_SETTINGS, *VOLUME_SETTINGS],
    ("scan.npy --activation silu -o normal.npy", "1x32x48x48x48 --num-groups 8"),
)

FORMATS = "ND, NZ, NCHW, NHWC, NC1HWC0, FRACTAL_Z, NCDHW, NDHWC, NDC1HWC0 or FRACTAL_Z_3D"

TRANS_DATA = Operator(
    tw.trans_data,
    "Copy X from one format to another, bit for bit.",
    [Tensor("x", "of 1-, 2- or 4-byte elements", Holds.BITS, "argument")],
    [
        Setting("src", f"{FORMATS}.", str.upper, "FORMAT", required=True),
        Setting("dst", "A format of the same logical rank.", str.upper, "FORMAT", required=True),
        Setting("shape", "The logical shape, which a blocked X has lost.", parse_integers, "SHAPE"),
        Setting("c0", "The channel block of a blocked result.", int),
        GROUPS,
    ],
    ("scan.npy --src NCDHW --dst NDHWC -o last.npy", "float16:2048x2048 --src ND --dst NZ"),
)

TOKENS = Tensor("x", "[B,tokens,H] or [B,*size,H]", place="argument")
HEADS = Setting("heads", "Attention heads.", int, required=True)
WINDOWS = [
    Setting("size", "Of the map: HEIGHT,WIDTH, one number for both, or D,H,W.", parse_integers, required=True),
    Setting("window", "Of a window, likewise. The map is padded to a multiple.", parse_integers, required=True),
    Setting("shift", "The padded map is rolled back by this; 0 by default.", parse_integers),
    Setting("roll_first", "Roll before padding, as timm does."),
]
LAYER_NORM = [Tensor("gamma", "[H].", place="required"), Tensor("beta", "[H].", place="required")]
SCORE_BIAS = Tensor("bias", "[heads,window tokens,window tokens], added to the scores.")
SCORE_SCALE = Setting("scale", "Of the scores; 1/sqrt(head size) by default.", float, "X")


def qkv_operations(arguments: Arguments, shape: tuple[int, ...]) -> int:
    return int(6 * arguments["x"].size * arguments["x"].shape[-1])


def attention_operations(arguments: Arguments, shape: tuple[int, ...]) -> int:
    windows = Windows(arguments["size"], arguments["window"], arguments.get("shift", 0))
    return 4 * math.prod(shape) * math.prod(windows.window.tolist())


def layer_operations(arguments: Arguments, shape: tuple[int, ...]) -> int:
    return 2 * math.prod(shape[:-1]) * sum(int(arguments[name].size) for name in arguments if name.endswith(".weight"))


SWIN_LN_QKV = Operator(
    tw.swin_ln_qkv,
    "LayerNorm, windows and float QKV of a Swin block.",
    [TOKENS, Tensor("weight", "[3H,H] or [H,3H]", place="argument", weight=True), *LAYER_NORM, Tensor("bias", "[3H].")],
    [HEADS, *WINDOWS, EPS, OUT_DTYPE],
    (
        "tokens.npy block.npz:qkv --gamma block.npz:gamma --beta block.npz:beta --heads 3 --size 14 --window 7 "
        "-o heads.npz",
        "1x3136x96 288x96 --gamma 96 --beta 96 --heads 3 --size 56 --window 7 --shift 3",
    ),
    qkv_operations,
    results=("q", "k", "v"),
    rounds_activations=True,
)

SWIN_LN_QKV_QUANT = Operator(
    tw.swin_ln_qkv_quant,
    "LayerNorm, windows and int8 QKV of a Swin block.",
    [
        TOKENS,
        Tensor("weight", "int8 [3H,H] or [H,3H]", Holds.INT8, "argument", weight=True),
        *LAYER_NORM,
        Tensor("bias", "int32 [3H].", Holds.BIAS),
        Tensor("quant_scale", "[H].", Holds.SCALES, "required"),
        Tensor("quant_offset", "[H].", place="required"),
        Tensor("dequant_scale", "[3H], floats or scale words.", Holds.SCALES, "required"),
    ],
    [HEADS, *WINDOWS, EPS, OUT_DTYPE],
    (
        "tokens.npy int8.npz:weight --gamma int8.npz:gamma --beta int8.npz:beta --quant-scale int8.npz:scale "
        "--quant-offset int8.npz:offset --dequant-scale int8.npz:dequant --heads 3 --size 14 --window 7 -o qkv.npz",
        "1x3136x96 288x96 --gamma 96 --beta 96 --quant-scale 96 --quant-offset 96 --dequant-scale 288 "
        "--heads 3 --size 56 --window 7 --shift 3",
    ),
    qkv_operations,
    results=("q", "k", "v"),
    rounds_activations=True,
)

WINDOW_ATTENTION = Operator(
    tw.window_attention,
    "Attention within shifted windows, written back as a map.",
    [*(Tensor(name, "[B*windows,heads,window tokens,head size]", place="argument") for name in "qkv"), SCORE_BIAS],
    [*WINDOWS, SCORE_SCALE, OUT_DTYPE],
    (
        "heads.npz:q heads.npz:k heads.npz:v --size 14 --window 7 -o attended.npy",
        "64x3x49x32 64x3x49x32 64x3x49x32 --bias 3x49x49 --size 56 --window 7 --shift 3",
    ),
    attention_operations,
)


def layer_tensors(name: str, shape: str = "[N,K]", norm: bool = True) -> list[Tensor]:
    """The fields of the tw.Layer `name`."""
    fields = [
        Tensor("weight", f"{shape}, floats or int8", Holds.FLOATS_OR_INT8, "argument", weight=True),
        Tensor("bias", "One per output; int32 for an int8 weight.", Holds.BIAS),
        *(Tensor(each, "One per input, for a LayerNorm in front.") for each in ("gamma", "beta") if norm),
        Tensor("quant_scale", "One per input of an int8 weight.", Holds.SCALES),
        Tensor("quant_offset", "One per input of an int8 weight."),
        Tensor("dequant_scale", "One per output of an int8 weight.", Holds.SCALES),
    ]
    return [replace(each, name=f"{name}.{each.name}") for each in fields]


ROWS = Tensor("x", "[...,K]", place="argument")
MLP_SETTINGS = [
    replace(EPS, name="first.eps"),
    replace(ACTIVATION, help=f"One of {ACTIVATION_FORMS}; gelu by default."),
    OUT_DTYPE,
]

LINEAR = Operator(
    tw.linear,
    "activation(layer(X) + residual), in floats or int8.",
    [ROWS, *layer_tensors("layer"), RESIDUAL],
    [replace(EPS, name="layer.eps"), ACTIVATION, OUT_DTYPE],
    ("tokens.npy block.npz:projection --residual tokens.npy -o sum.npy", "784x192 768x192 --layer-bias 768"),
    layer_operations,
    bundles={"layer": tw.Layer},
    rounds_activations=True,
)

MLP = Operator(
    tw.mlp,
    "second(activation(first(X))) + residual.",
    [
        ROWS,
        *layer_tensors("first", "[hidden,K]"),
        *layer_tensors("second", "[N,hidden]", norm=False),
        replace(RESIDUAL, help="Of the result's shape."),
    ],
    MLP_SETTINGS,
    (
        "tokens.npy block.npz:first block.npz:second --first-gamma block.npz:gamma --first-beta block.npz:beta "
        "--residual tokens.npy -o sum.npy",
        "784x192 768x192 192x768 --first-gamma 192 --first-beta 192",
    ),
    layer_operations,
    bundles={"first": tw.Layer, "second": tw.Layer},
    rounds_activations=True,
)

SWIN_BLOCK = Operator(
    tw.swin_block,
    "A whole Swin block, in floats or int8.",
    [
        TOKENS,
        *layer_tensors("qkv", "[3H,H]"),
        *layer_tensors("projection", "[H,H]", norm=False),
        *layer_tensors("first", "[hidden,H]"),
        *layer_tensors("second", "[H,hidden]", norm=False),
        SCORE_BIAS,
        Tensor("head_scales", "[heads]. With --norms it makes the block version 2, with cosine attention."),
        Tensor("norms", "[4,H]: gamma and beta after the attention, then after the MLP."),
    ],
    [
        HEADS,
        *WINDOWS,
        SCORE_SCALE,
        Setting("mask", "Added to scores across a shift's seam; -100 by default.", float, "X"),
        Setting("eps", "Of the two --norms; 1e-5 each by default.", parse_reals, "X,Y"),
        replace(EPS, name="qkv.eps"),
        *MLP_SETTINGS,
    ],
    (
        "tokens.npy block.npz:qkv block.npz:projection block.npz:first block.npz:second --qkv-gamma block.npz:gamma "
        "--qkv-beta block.npz:beta --first-gamma block.npz:gamma2 --first-beta block.npz:beta2 "
        "--heads 3 --size 14 --window 7 --shift 3 -o next.npy",
        "1x784x192 576x192 192x192 768x192 192x768 --qkv-gamma 192 --qkv-beta 192 --first-gamma 192 --first-beta 192 "
        "--heads 6 --size 28 --window 7 --shift 3",
    ),
    lambda arguments, shape: layer_operations(arguments, shape) + attention_operations(arguments, shape),
    bundles=dict.fromkeys(("qkv", "projection", "first", "second"), tw.Layer),
    rounds_activations=True,
)

OPERATORS = [
    MATMUL,
    BATCH_MATMUL,
    TRANSPOSE_BATCH_MATMUL,
    CONV3D,
    CONV_TRANSPOSE3D,
    GROUP_NORM,
    TRANS_DATA,
    SWIN_LN_QKV,
    SWIN_LN_QKV_QUANT,
    WINDOW_ATTENTION,
    LINEAR,
    MLP,
    SWIN_BLOCK,
]
