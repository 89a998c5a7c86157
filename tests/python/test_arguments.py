"""Random calls of every operator. Each matches float64, or is refused having written nothing."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilewright as tw
from fuzz import fuzz
from problems import PROBLEMS, Drawer, swin_block
from support import FLOATS, OPERATOR_NAMES, Producer, ones, packed, scatter
from tilewright import _core, _expected
from tilewright import _reference as reference

each_problem = pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.__name__)

EXTREMES = [2**31 - 1, 2**31, 3046875451, 2**32 + 1, 2**48, 2**62, 2**63 - 1, 2**63, 2**64 + 1, -(2**31), -(2**63)]
INTEGERS = st.integers(-2, 5) | st.sampled_from(EXTREMES)
WORDS = [
    "",
    "same",
    "valid",
    "relu",
    "direct",
    "winograd",
    "NCDHW",
    "NDHWC",
    "NDC1HWC0",
    "NZ",
    "ND",
    "\0",
    "\ud800",
    "é",
]
THINGS = [
    None,
    True,
    b"ND",
    {},
    {1},
    object(),
    int,
    ...,
    1j,
    range(3),
    np.int8(1),
    np.float32(1),
    ones(),
    ones(0),
    [ones(2)],
]
JUNK = st.one_of(
    INTEGERS,
    st.floats(),
    st.sampled_from(WORDS),
    st.sampled_from(THINGS),
    st.lists(INTEGERS, max_size=14),
    st.lists(st.lists(INTEGERS, max_size=3) | st.sampled_from(WORDS + THINGS), max_size=3).map(tuple),
)


def over_arrays(change, value):
    if isinstance(value, dict):
        return {name: over_arrays(change, each) for name, each in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(over_arrays(change, each) for each in value))
    return change(value) if isinstance(value, np.ndarray) else value


def disguise(d, values):
    """The same values, handed over in another way."""
    if d.flag():
        values = scatter(d.rng, values)
    values = values.view()
    values.flags.writeable = d.flag()
    # NumPy cannot lend bfloat16.
    return d.choice(np.asarray, tw.constant, *([] if values.dtype == "bfloat16" else [Producer]))(values)


def spoil(d, value):
    """Something near a valid argument, or nothing like it."""
    if d.flag():
        return d.draw(JUNK)
    if isinstance(value, np.ndarray) and value.ndim > 0:
        axis = d.integer(0, value.ndim - 1)
        return d.choice(
            lambda: value[None],
            lambda: value.T,
            lambda: value.ravel(),
            lambda: np.concatenate([value, value], axis),
            lambda: value[(slice(None),) * axis + (slice(1, None),)],
            lambda: ones(
                *value.shape, dtype=d.choice(*FLOATS, "int8", "uint8", "int32", "int64", "float64", "bool", ">f4")
            ),
        )()
    if isinstance(value, tuple | list) and value:
        items, place = list(value), d.integer(0, len(value) - 1)
        items[place] = spoil(d, items[place])
        return type(value)(*items) if hasattr(value, "_fields") else items
    return d.draw(INTEGERS)


def least_tolerance(arguments):
    """The Swin operators may round activations to the type of a bfloat16 weight."""
    weights = [each.weight for each in arguments.values() if isinstance(each, reference.Layer)]
    weights += [arguments["weight"]] if "gamma" in arguments else []
    return _expected.rounded_tolerance({each.dtype.name for each in weights} - {"int8"})


def assert_agrees(result, expected, arguments):
    """The values are of the order of 1, so a few that cancel to less get the error allowed to 1."""
    result = np.asarray(result)
    assert result.shape == expected.shape
    if result.dtype.kind in "iu" or expected.dtype != np.float64:
        assert _expected.error(result, expected) == 0
        return
    with np.errstate(all="ignore"):
        finite = np.isfinite(reference.wide(expected.astype(result.dtype)))
    assert not np.isfinite(reference.wide(result)[~finite]).any()
    result, expected = result[finite], expected[finite]
    size = max(np.linalg.norm(expected), np.sqrt(expected.size))
    tolerance = max(reference.tolerance(result.dtype), least_tolerance(arguments))
    assert np.linalg.norm(reference.wide(result) - expected) <= tolerance * size


def blank_outputs(d, result):
    """An `out` like a result, with any strides."""
    if isinstance(result, tuple):
        return tuple(blank_outputs(d, each) for each in result)
    return scatter(d.rng, np.full(np.shape(result), 7, result.dtype))


def operator_and_oracle(problem):
    return lambda **arguments: getattr(tw, problem.__name__)(**packed(arguments)), getattr(_expected, problem.__name__)


def test_every_operator_has_a_problem():
    assert {problem.__name__ for problem in PROBLEMS} == OPERATOR_NAMES


@each_problem
@fuzz
@given(st.data())
def test_a_valid_call_matches_float64(problem, data):
    d, (operator, oracle) = Drawer(data), operator_and_oracle(problem)
    arguments = problem(d)
    expected = oracle(**arguments)
    tw.set_num_threads(d.integer(1, 2))
    result = operator(**over_arrays(lambda values: disguise(d, values), arguments))
    assert_agrees(result, expected, arguments)
    out = blank_outputs(d, result)
    operator(**arguments, out=out)
    assert_agrees(out, expected, arguments)


@each_problem
@fuzz
@given(st.data())
def test_a_spoilt_call_is_refused_or_matches_float64(problem, data):
    d, (operator, oracle) = Drawer(data), operator_and_oracle(problem)
    arguments = problem(d)
    # With `out`, no parameter can make the result huge.
    out = blank_outputs(d, operator(**arguments))
    name = d.choice(*arguments)
    arguments[name] = spoil(d, arguments[name])
    try:
        operator(**arguments, out=out)
    except (TypeError, ValueError) as error:
        message = str(error)
    else:
        with np.errstate(all="ignore"):
            expected = oracle(**arguments)
            # A map may be flat or not, whichever x is.
            assert_agrees(out, expected.reshape(out.shape) if problem is swin_block else expected, arguments)
        return
    assert message.startswith(
        (f"{problem.__name__}: ", f"{problem.__name__}(): incompatible", "Layer: ", "__init__(): incompatible")
    )
    assert (np.asarray(out) == 7).all()


@each_problem
@fuzz
@given(st.data())
def test_planning_survives_extreme_sizes(problem, data):
    """Several parameters and extents at once. Nothing is run, so they may be of any size."""
    d, operator = Drawer(data), getattr(tw, problem.__name__)
    arguments = packed(problem(d))
    old, new = d.choice(1, 2, 3, 5), d.choice(2**16, 2**24, *EXTREMES)

    def stretch(value):
        if isinstance(value, np.ndarray):
            with contextlib.suppress(ValueError, OverflowError):  # past NumPy's own limits
                return np.broadcast_to(np.zeros((), value.dtype), stretch(value.shape))
        if type(value) in (tuple, list):
            return [stretch(each) for each in value]
        return new if type(value) is int and value == old and d.choice(True, True, False) else value

    try:
        plan = _core._describe_plan(operator, {name: stretch(value) for name, value in arguments.items()})
    except ValueError as error:
        message = str(error)
    else:
        assert 0 <= plan["least_workspace"] <= plan["most_workspace"] < 2**63
        return
    assert message.startswith(f"{problem.__name__}: ")
