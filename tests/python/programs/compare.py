"""Runs one program both ways, and says how the runs differ.

Everything but values must be equal. Values may differ by a rounding error; where they differ by more, PyTorch runs the
program again with an error of that size added at each step, which shows how far the program itself amplifies one.
What that leaves is judged by the program in float64, since PyTorch's own sums can be far off in 16 bits.
"""

import dataclasses
import random
import warnings
from typing import NamedTuple

import pytest

import tilewright as tw
from programs.model import Program, describe, draw_input
from torch_support import torch

CALLS = 2
#: The relative error of one step, and the one that is accepted at the end without a second look.
ROUNDING = {torch.float32: 2e-6, torch.bfloat16: 2**-8, torch.float16: 2**-11}
TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 2e-2, torch.float16: 3e-3}
#: Far into its tail, PyTorch's GELU cancels to zero.
NEGLIGIBLE = 1e-12
DISTURBED_RUNS, MARGIN = 12, 4


class Plain(torch.Tensor):
    pass


def as_input(x, subclass):
    if subclass == "monai":
        return pytest.importorskip("monai").data.MetaTensor(x)
    return x.as_subclass(Plain) if subclass else x


def leaves(value, path):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    elif isinstance(value, torch.Tensor):
        yield path, value


class Run(NamedTuple):
    log: list  #: what the model and its caller could tell, apart from values
    tensors: dict  #: every one that they can still reach

    def values(self, path):
        return self.tensors[path].double()


def run(model, seed):
    rng, reached = random.Random(seed), []
    torch.default_generator.manual_seed(seed)
    for _ in range(CALLS):
        with model.mode():
            x = as_input(draw_input(rng, model.axes, model.channels, model.drawn_dtype, model.dtype), model.subclass)
            try:
                result = model(x)
            except LookupError:
                result = None
        reached.append({"input": x, "result": result})
        # Pending work would show as a class of Tilewright's, before anything touches the tensor.
        model.log.append(("classes", [type(tensor) for _, tensor in leaves([reached, model.kept], ())]))
        model.between_calls()
    tensors, storages = {}, {}
    for path, tensor in leaves({"calls": reached, "kept": model.kept, "state": dict(model.named_buffers())}, ()):
        model.log.append((path, describe(tensor), storages.setdefault(tensor.untyped_storage().data_ptr(), path)))
        tensors[path] = tensor.as_subclass(torch.Tensor).detach()
    return Run(model.log, tensors)


def disturbance(number, size, keeps_flat):
    """Without Winograd, equal inputs give equal outputs, so a flat volume must stay flat."""
    generator = torch.Generator().manual_seed(number)

    def disturb(tensor):
        if not tensor.is_floating_point() or tensor.numel() == 0 or 0 in tensor.stride():
            return
        with torch.inference_mode():
            tensor = tensor.as_subclass(torch.Tensor).data
            values = tensor.double()
            phases = values * 1e9 + number if keeps_flat else 7 * torch.rand(values.shape, generator=generator)
            tensor.copy_(values + size * phases.sin() * (values.abs() + values.square().nanmean().sqrt()))

    return disturb


def distance(a, b):
    """Infinite unless they have the same values wherever one is not finite."""
    finite = a.isfinite() & b.isfinite()
    if a.shape != b.shape or not torch.allclose(a[~finite], b[~finite], equal_nan=True):
        return float("inf")
    return (a[finite] - b[finite]).norm().item()


def unexplained(seed, got, expected, dtype, keeps_flat):
    """For each tensor whose error rounding does not explain, the size of that."""
    excess = {}
    for path, tensor in expected.tensors.items():
        if not torch.equal(got.tensors[path], tensor):
            allowed = max(TOLERANCE[dtype], TOLERANCE.get(tensor.dtype, 0)) * expected.values(path).nan_to_num(0, 0, 0)
            if (error := distance(got.values(path), expected.values(path))) > max(allowed.norm(), NEGLIGIBLE):
                excess[path] = error
    for number in range(DISTURBED_RUNS):
        if not excess:
            break
        model = Program(seed)
        model.disturb = disturbance(number, ROUNDING[dtype], keeps_flat)
        disturbed = run(model, seed)
        moved = {path: distance(disturbed.values(path), expected.values(path)) for path in excess}
        excess = {path: error for path, error in excess.items() if error > MARGIN * moved[path]}
    if excess:
        model = Program(seed).double()
        model.dtype = torch.float64
        exact = run(model, seed)
        excess = {p: error for p, error in excess.items() if not is_as_close(got, expected, exact, p, model.resized)}
    return excess


def is_as_close(got, expected, exact, path, resized):
    """Whether our result is about as near to the float64 one as PyTorch's."""
    if path not in exact.tensors or exact.tensors[path].shape != expected.tensors[path].shape:
        return False
    ours, theirs, right = got.values(path), expected.values(path), exact.values(path)
    if resized:  # PyTorch's linear resizing multiplies an infinity by a weight of zero, and ours skips that.
        known = ~theirs.isnan()
        ours, theirs, right = ours[known], theirs[known], right[known]
    return distance(ours, right) <= MARGIN * distance(theirs, right) < float("inf")


def difference(seed):
    """None, or a sentence for the first thing that differs."""
    rng = random.Random(-seed)
    options = {"algorithm": rng.choice(["auto", "direct"]), "fuse": rng.random() < 0.9, "inplace": rng.random() < 0.9}
    options["weight_memory"] = rng.choice([None, None, 0, 2000])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = Program(seed)
        expected, got = run(model, seed), run(tw.torch.optimize(Program(seed), **options), seed)
        for ours, theirs in zip(got.log, expected.log, strict=True):
            if ours != theirs:
                return f"{options}: the model saw {ours}, and with PyTorch {theirs}"
        for path, tensor in expected.tensors.items():
            if got.tensors[path].untyped_storage().nbytes() > tensor.untyped_storage().nbytes():
                return f"{options}: {path} holds more memory than with PyTorch"
        for path, error in unexplained(seed, got, expected, model.dtype, options["algorithm"] == "direct").items():
            return f"{options}: {path} is off by {error:.3g}, and its norm is {expected.values(path).norm():.3g}"
    return None
