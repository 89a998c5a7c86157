"""What a random forward can do. A step takes the model, its generator and two tensors, and may return a new tensor."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

from torch_support import functional, nn, torch

STEPS, WEIGHTS = [], []
MODES = ["constant", "reflect", "replicate", "circular"]


def step(weight):
    def register(function):
        STEPS.append(function)
        WEIGHTS.append(weight)
        return function

    return register


def one_of(rng, *choices):
    return rng.choice(choices)()


@step(30)
def convolve(m, rng, x, _):
    return rng.choice(m.convolutions)(x)


@step(20)
def normalize(m, rng, x, _):
    return rng.choice(m.norms)(x)


@step(12)
def activate(m, rng, x, _):
    inplace = rng.random() < 0.5
    return one_of(
        rng,
        lambda: functional.relu(x, inplace),
        lambda: x.relu_() if inplace else torch.relu(x),
        lambda: functional.leaky_relu(x, rng.choice([0.01, 0.5, -1, 2]), inplace),
        lambda: functional.silu(x, inplace),
        lambda: functional.gelu(x, approximate=rng.choice(["none", "none", "tanh"])),
        lambda: rng.choice([functional.elu, functional.relu6, functional.mish])(x, inplace=inplace),
        lambda: rng.choice([functional.hardswish, functional.hardsigmoid, functional.hardtanh])(x, inplace=inplace),
        lambda: functional.hardtanh(x, 0, 6, inplace) if rng.random() < 0.5 else functional.elu(x, 0.5, inplace),
        lambda: rng.choice([torch.sigmoid, torch.Tensor.tanh, functional.softplus])(x),
        lambda: m.dropout(x),
    )


@step(10)
def add(m, rng, x, y):
    if x.shape != y.shape and rng.random() < 0.8:
        y = rng.choice(m.convolutions)(x)
    return one_of(rng, lambda: x + y, lambda: torch.add(y, x), lambda: x.add_(y), lambda: x.__iadd__(y))


@step(4)
def compute(m, rng, x, y):
    return one_of(
        rng,
        lambda: x * y.sigmoid(),
        lambda: x - y,
        lambda: 2 - x / 3,
        lambda: x + 1,
        lambda: torch.add(x, y, alpha=-2),
        lambda: x + x.mean(rng.sample(range(x.ndim), rng.randint(1, 3)), keepdim=True),
        lambda: torch.full((m.channels, *[1] * m.axes), 0.5, dtype=m.dtype) * x,
        lambda: x.mul_(y) if rng.random() < 0.5 else x.__isub__(y),
        lambda: x / (y.sigmoid() + 1),
        lambda: x * x.mean(tuple(range(2, x.ndim)), True),
        lambda: x.softmax(rng.randint(-1, 2)),
        lambda: torch.mul(x, 0.5, out=y),
        lambda: m.keep(x.amax(rng.sample(range(x.ndim), 2))),
        lambda: m.keep(x + y.double()),
    )


@step(5)
def concatenate(m, rng, x, y):
    if x.shape != y.shape and rng.random() < 0.8:
        y = rng.choice(m.norms)(x)
    joined = torch.cat(rng.choice([list, tuple])(rng.sample([x, y], 2)), rng.choice([1, 1, 1, -4, 0, 2]))
    if rng.random() < 0.2:
        m.keep(joined)
    return m.joiner(joined) if joined.shape[1] > m.channels else joined


@step(10)
def resample(m, rng, x, _):
    size, linear = [rng.randint(1, 5) for _ in range(m.axes)], "bilinear" if m.axes == 2 else "trilinear"
    kernel, ceil_mode = rng.choice([1, 2, 3, [2], (1, 2, 2)[: m.axes]]), rng.random() < 0.5
    window = kernel, rng.choice([None, 1, 2]), rng.choice([0, 0, 1])
    mode, m.resized = rng.choice(MODES), True
    least = 0 if mode == "circular" else -1  # Cropping there, PyTorch returns memory that it never wrote.

    def pool(name):  # The other rank's function takes a batch as one item, or refuses it.
        return getattr(functional, f"{name}_pool{m.axes if rng.random() < 0.95 else 5 - m.axes}d")

    return one_of(
        rng,
        lambda: pool("max")(x, *window, rng.choice([1, 1, 2]), ceil_mode=ceil_mode),
        lambda: pool("avg")(x, *window, ceil_mode, rng.random() < 0.5, rng.choice([None, None, 3])),
        lambda: pool("adaptive_avg")(x, rng.choice([1, size, [None, *size[1:]]])),
        lambda: pool("adaptive_max")(x, size),
        lambda: functional.interpolate(x, size, mode=rng.choice(["nearest", "nearest-exact", linear, "area"])),
        lambda: functional.interpolate(x, size, mode=linear, align_corners=True),
        lambda: functional.interpolate(x, None, rng.choice([1, 2, 0.5, 1.5, 1.3]), rng.choice(["nearest", linear])),
        lambda: rng.choice(m.convolutions)(functional.interpolate(x, scale_factor=(1, 2, 3)[: m.axes])),
        lambda: functional.pad(x, [rng.randint(-1, 1) for _ in range(rng.choice([2, 6]))], value=rng.choice([0, 2])),
        lambda: functional.pad(x, [rng.randint(least, 2) for _ in range(2 * m.axes)], mode),
        lambda: rng.choice(m.convolutions)(functional.pad(x, [1, 0] * m.axes, rng.choice(MODES))),
    )


@step(5)
def change_layout(m, rng, x, _):
    formats = [torch.contiguous_format, m.channels_last]
    return one_of(
        rng,
        lambda: x.contiguous(),
        lambda: x.contiguous(memory_format=rng.choice(formats)),
        lambda: x.to(memory_format=rng.choice(formats)),
        lambda: x.clone(memory_format=rng.choice([*formats, torch.preserve_format])),
        lambda: x.to(rng.choice([m.dtype, torch.float32])).to(m.dtype, copy=rng.random() < 0.5),
        lambda: x.cpu(),
    )


@step(6)
def view(m, rng, x, _):
    return one_of(
        rng,
        lambda: m.keep(x.view(len(x), -1)),
        lambda: m.keep(x.flatten(2)),
        lambda: x.transpose(*rng.sample(range(2, 2 + m.axes), 2)),
        lambda: x[:, :, rng.randrange(2) :, :: rng.randint(1, 2)],
        lambda: x[:1].expand(2, *x.shape[1:]),
        lambda: x.detach(),
        lambda: x.data,
        lambda: rng.choice(m.convolutions)(x[0])[None],
        lambda: m.keep(torch.Tensor.new(x, x.size()).zero_()),
        lambda: x.new_ones(x.shape),
    )


@step(12)
def rearrange(m, rng, x, y):
    axis = rng.randrange(2, max(3, x.ndim))
    start, edge = rng.randrange(x.shape[axis]), x.narrow(axis, rng.choice([0, -1]), 1)
    counts = [rng.randint(1, 2) if each == axis else 1 for each in range(x.ndim)]

    def frames_as_batch():
        folded = x.transpose(1, 2).reshape(-1, x.shape[1], *x.shape[3:]).relu()
        return folded.view(len(x), -1, *folded.shape[1:]).transpose(1, 2)

    def shuffle():
        parts = x.unflatten(1, (-1, 2)).movedim(2, -1).flatten(-2)
        return torch.cat([parts, -1 * parts], 1)

    return one_of(
        rng,
        lambda: x.narrow(axis, start, rng.randint(1, x.shape[axis] - start)),
        lambda: x[..., start:].clone(),
        lambda: m.keep(x[:, :, -2:].clone()),
        lambda: x.select(axis, start).unsqueeze(axis),
        lambda: x[:, :, -1][:, :, None],
        lambda: rng.choice(x.chunk(2, axis)),
        lambda: m.keep(x.split([1, x.shape[axis] - 1], dim=axis)),
        lambda: torch.stack(x.unbind(axis)[::-1], axis),
        lambda: torch.stack([x, y], axis + 1).flatten(axis, axis + 1),
        lambda: rng.choice(m.convolutions)(torch.cat([*[edge] * rng.randint(1, 2), x], axis)),
        lambda: torch.concatenate([edge.repeat(counts), x, edge], dim=axis),
        lambda: x.repeat(*counts),
        lambda: x.permute(0, 1, *rng.sample(range(2, x.ndim), x.ndim - 2)),
        lambda: x.reshape(*x.shape[:2], *x.shape[:1:-1]),
        lambda: x.view(*x.shape[:2], *x.shape[:1:-1]),
        lambda: x.squeeze(),
        lambda: x.type_as(y),
        lambda: functional.pixel_shuffle(x.repeat(1, 4, *[1] * m.axes), 2),
        lambda: x[:, :1]._base is None,
        frames_as_batch,
        shuffle,
    )


@step(6)
def over_channels(m, rng, x, _):
    last = x.movedim(1, -1)

    def written_out(axis):
        squares = last.pow(2).mean(axis, keepdim=True)
        factor = torch.rsqrt(squares + 0.1)
        if rng.random() < 0.3:
            m.keep(rng.choice([squares, factor]))
        return (last if rng.random() < 0.8 else last + 1) * factor

    return one_of(
        rng,
        lambda: functional.layer_norm(last, [m.channels], rng.choice([m.gains, None]), None, 0.1),
        lambda: functional.rms_norm(last, (m.channels,), m.gains, 0.1),
        lambda: (functional.normalize(x, dim=1, eps=0.5) * 2.0).movedim(1, -1) * m.gains + 0.0,
        lambda: written_out(rng.choice([-1, -1, 1])) * m.gains,
        lambda: m.linear(rng.choice([last, last.contiguous()])),
        lambda: m.gains * last / 1,
        lambda: last * last.sigmoid(),
    ).movedim(-1, 1)


@step(3)
def convolve_by_function(m, rng, x, _):
    return rng.choice([m.causal, lambda x: getattr(functional, f"conv{m.axes}d")(x, m.causal.weight, padding=1)])(x)


@step(3)
def write(m, rng, x, y):
    one_of(
        rng,
        lambda: x.mul_(-0.5),
        lambda: x.__setitem__((slice(None), 0), 1),
        lambda: x.reshape(-1)[::2].zero_(),
        lambda: x.data.add_(1),
        lambda: x.view(torch.int16).numpy().__setitem__((0, 0), 0),
        lambda: x.copy_(y),
        lambda: x.transpose_(-2, -1),
    )


@step(4)
def treat_as_object(m, rng, x, y):
    def on_a_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.neg, x).result()

    def hold():
        m.held.data = x
        return m.held + 1

    def set_affine():
        x.affine = torch.eye(4, dtype=torch.float64) * rng.randint(2, 9)

    return one_of(
        rng,
        lambda: setattr(x, "note", rng.randrange(100)),
        set_affine,
        set_affine,
        hold,
        lambda: m.keep(x),
        lambda: m.keep([{"inside": x}]),
        lambda: nn.Parameter(x, requires_grad=False) + 0,
        lambda: copy.deepcopy(x),
        lambda: pickle.loads(pickle.dumps(x)),
        lambda: x.as_subclass(torch.Tensor),
        lambda: torch.from_dlpack(x),
        lambda: (x is y, sorted(vars(x)), isinstance(x, nn.Parameter), len(x)),
        lambda: (x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr(), x.data_ptr() > 0),
        on_a_thread,
    )


@step(2)
def transform(m, rng, x, _):
    layer = rng.choice(m.convolutions)

    def under_autocast():
        with torch.autocast("cpu"):
            return layer(x).relu()

    def tangent():
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x.clone(), torch.ones_like(x))
            return torch.autograd.forward_ad.unpack_dual(layer(dual) + layer(x)).tangent

    def gradient():
        leaf = x.clone().requires_grad_()
        return torch.autograd.grad(layer(leaf).sum(), leaf)[0]

    def in_another_mode():
        with torch.inference_mode(not torch.is_inference_mode_enabled()):
            y = layer(x)
        return y.relu_()

    m.keep(one_of(rng, under_autocast, tangent, gradient, in_another_mode, lambda: torch.vmap(layer)(x)))


@step(3)
def edit(m, rng, *_):
    layer = rng.choice([*m.convolutions, *m.norms, m.linear, m.causal])
    floats = [(name, tensor) for name, tensor in layer.state_dict(keep_vars=True).items() if tensor.is_floating_point()]
    name, tensor = rng.choice(floats or [("", torch.zeros(1))])
    place = tuple(rng.randrange(extent) for extent in tensor.shape)
    convolution = rng.choice(m.convolutions)

    def exchange_data():  # Data from the other mode would make a tensor that PyTorch itself cannot use.
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = tensor.data.flip(0)

    one_of(
        rng,
        lambda: tensor.data.__setitem__(place, 3),
        lambda: tensor.data.__setitem__(place, 3),
        lambda: tensor.detach().mul_(1.5),
        exchange_data,
        lambda: setattr(convolution, "weight", nn.Parameter(-convolution.weight, requires_grad=False)),
        lambda: setattr(convolution, "bias", None),
        lambda: layer.load_state_dict({name: tensor * 0.5}, strict=False, assign=rng.random() < 0.5) and None,
        lambda: setattr(
            convolution, rng.choice(["stride", "dilation"]), rng.choice([2, 1, [2], (1, 2, 1)[: m.axes], 0])
        ),
        lambda: setattr(convolution, "padding", rng.choice([0, 2, (1, 0, 1)[: m.axes], "valid", "same", -1])),
        lambda: setattr(convolution, "padding_mode", rng.choice(["zeros", "replicate"])),
        lambda: setattr(layer, "eps", rng.choice([0.1, 1e-3])),
        lambda: rng.choice([layer, m.dropout, m]).train(rng.random() < 0.6),
    )
