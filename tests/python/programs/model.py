"""A random model and its inputs. All that it does follows from its seed and from what its tensors say of themselves."""

import contextlib
import dataclasses
import random

from programs.steps import STEPS, WEIGHTS, edit
from torch_support import nn, torch

VARIABLES = 3


def draw_convolution(rng, axes, inputs, outputs):
    plain, transposed = getattr(nn, f"Conv{axes}d"), getattr(nn, f"ConvTranspose{axes}d")
    groups = rng.choice([1, 1, 1, outputs, 2 if outputs % 2 == 0 else 1])
    common = {"groups": groups, "bias": rng.random() < 0.7}
    match rng.randrange(12):
        case 0:
            return transposed(inputs, outputs, 3, padding=1, **common)
        case 1:
            stride = [rng.randint(1, 2) for _ in range(axes)]
            extra = [rng.randrange(step) for step in stride]
            return transposed(inputs, outputs, rng.randint(1, 3), stride, 0, extra, **common)
        case 2:
            return plain(inputs, outputs, 3, stride=rng.choice([2, (1, 2, 2)[:axes]]), padding=1, **common)
        case 3:
            kernel = [rng.randint(1, 4) for _ in range(axes)]
            return plain(inputs, outputs, kernel, padding="same", dilation=rng.randint(1, 2), **common)
        case 4:
            mode = rng.choice(["reflect", "replicate", "circular"])
            return plain(inputs, outputs, 3, padding=1, padding_mode=mode, **common)
        case 5 | 6 | 7:
            return plain(inputs, outputs, 1, **common)
        case _:
            return plain(inputs, outputs, 3, padding=1, **common)


def draw_norm(rng, axes, channels):
    affine = rng.random() < 0.7
    match rng.randrange(6):
        case 0 | 1:
            return getattr(nn, f"BatchNorm{axes}d")(channels, affine=affine, track_running_stats=rng.random() < 0.9)
        case 2 | 3:
            return getattr(nn, f"InstanceNorm{axes}d")(channels, affine=affine, track_running_stats=rng.random() < 0.2)
        case 4:
            return nn.GroupNorm(rng.choice([1, channels, 2 if channels % 2 == 0 else 1]), channels, affine=affine)
        case _:
            return nn.PReLU(rng.choice([1, channels]))


def draw_input(rng, axes, channels, drawn_dtype, dtype):
    """Any layout, and sometimes flat, as a patch of air is."""
    shape = [rng.choice([1, 1, 2]), channels, *(rng.choice([1, 2, 3, 4, 4, 5, 6, 8]) for _ in range(axes))]
    if rng.random() < 0.01:  # PyTorch changes its back end, and with it its strides, at about this size.
        shape[2:] = (160 // channels + 1, 130, 1)[:axes]
    first, last = list(range(len(shape))), [0, *range(2, len(shape)), 1]
    order = rng.choice([first, first, last, last, rng.sample(first, len(shape))])
    stored = [shape[axis] for axis in order]
    step = rng.choice([1, 1, 1, 1, 2])
    stored[-1] *= step
    x = torch.randn(stored, generator=torch.Generator().manual_seed(rng.getrandbits(32)))
    if rng.random() < 0.15:
        x.fill_(rng.choice([-1024, 0, 3.3]))
    return x.to(drawn_dtype).to(dtype)[..., ::step].permute([order.index(axis) for axis in first])


class Causal:
    def forward(self, x):
        return super().forward(nn.functional.pad(x, [1, 0] * len(self.kernel_size)))


class Causal2d(Causal, nn.Conv2d):
    pass


class Causal3d(Causal, nn.Conv3d):
    pass


@dataclasses.dataclass
class Result:
    """PyTorch's own tools cannot look into it."""

    values: list
    others: dict


class Program(nn.Module):
    def __init__(self, seed):
        super().__init__()
        rng = self.rng = random.Random(seed)
        self.axes = axes = rng.choice([2, 3, 3])
        self.channels_last = torch.channels_last if axes == 2 else torch.channels_last_3d
        self.channels = channels = rng.choice([1, 2, 3, 4, 4, 8, 16])
        self.drawn_dtype = self.dtype = rng.choice([torch.float32] * 4 + [torch.bfloat16, torch.float16])
        self.mode = rng.choice([contextlib.nullcontext, torch.no_grad, torch.inference_mode])
        self.subclass = rng.choice([None] * 6 + ["monai", "plain"])
        self.convolutions = nn.ModuleList(draw_convolution(rng, axes, channels, channels) for _ in range(3))
        self.joiner = draw_convolution(rng, axes, 2 * channels, channels)
        self.norms = nn.ModuleList(draw_norm(rng, axes, channels) for _ in range(3))
        self.linear, self.gains = nn.Linear(channels, channels), nn.Parameter(torch.ones(channels))
        self.causal = (Causal2d if axes == 2 else Causal3d)(channels, channels, 2)
        self.dropout = rng.choice([nn.Dropout, getattr(nn, f"Dropout{axes}d")])(inplace=rng.random() < 0.5)
        self.register_buffer("held", torch.zeros(1))
        self._set_weights(torch.Generator().manual_seed(seed))
        self.to(self.dtype).eval().requires_grad_(False)
        if rng.random() < 0.2:
            self.convolutions.to(memory_format=self.channels_last)
        self.log = []  #: what the model could tell of each step
        self.kept = {}  #: tensors that a step put aside
        self.resized = False  #: whether a step may have resized linearly
        self.disturb = None  #: changes each step's result in place

    def _set_weights(self, generator):
        for name, tensor in self.state_dict().items():
            if tensor.is_floating_point():
                tensor.normal_(0, tensor[0].numel() ** -0.5, generator=generator)
                if name.endswith("running_var"):
                    tensor.abs_().add_(0.2)
        if self.rng.random() < 0.1:  # Folded into the weights, such a gain leaves the range of float16.
            for norm in self.norms:
                if isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d) and norm.affine and norm.track_running_stats:
                    norm.weight.data *= 1e-4
                    norm.running_var *= 400
                    norm.bias.data.zero_()

    def attempt(self, step, *arguments):
        try:
            result = step(self, self.rng, *arguments)
        except Exception as error:
            self.log.append((step.__name__, type(error)))
            return None
        self.log.append((step.__name__, describe(result)))
        if self.disturb and isinstance(result, torch.Tensor):
            self.disturb(result)
        return result

    def keep(self, value):
        self.kept[len(self.log), len(self.kept)] = value

    def between_calls(self):
        for _ in range(self.rng.randrange(3)):
            self.attempt(edit)

    def forward(self, x):
        rng, values = self.rng, [x] * VARIABLES
        if self.disturb:
            self.disturb(x)
        last = 0
        for step in (STEPS[0], *rng.choices(STEPS, WEIGHTS, k=rng.randint(2, 14))):
            # Mostly a chain, which fuses; otherwise values have any number of uses and lifetimes.
            source = last if rng.random() < 0.7 else rng.randrange(VARIABLES)
            last = source if rng.random() < 0.7 else rng.randrange(VARIABLES)
            result = self.attempt(step, values[source], rng.choice(values))
            if isinstance(result, torch.Tensor) and 0 < result.numel() < 50_000:
                values[last] = result
            del result
        if rng.random() < 0.05:
            self.keep(values[last])
            raise LookupError
        return rng.choice([lambda: values[last], lambda: {"all": tuple(values)}, lambda: Result(values, {})])()


def describe(value):
    """All that can be told without looking at the values."""
    if not isinstance(value, torch.Tensor):
        return value
    attributes = getattr(value, "note", None), value.affine[0, 0].item() if hasattr(value, "affine") else None
    classes = [cls.__name__ for cls in type(value).__mro__ if cls.__name__ in ("MetaTensor", "Plain", "Parameter")]
    layout = tuple(value.shape), value.stride(), value.storage_offset()
    return *layout, value.dtype, value.requires_grad, value.is_inference(), set(classes), attributes
