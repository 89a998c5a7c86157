"""The description of an operator, from which `run`, `plan` and `bench` each make a command."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import typer

import tilewright as tw
from tilewright import _expected
from tilewright._reference import Array, Layer

T = TypeVar("T")

#: By the names of the Python function. "input_norm.eps" is a field of the parameter `input_norm`.
Arguments: TypeAlias = Mapping[str, Any]


class Holds(Enum):
    """What a tensor's values are. It decides the dtype and the range of made-up ones, and how a file's are read."""

    FLOATS = auto()
    FLOATS_OR_INT8 = auto()
    BIAS = auto()  #: int32 where the weight is int8, otherwise floats
    SCALES = auto()  #: positive floats, or scale words
    MOMENTS = auto()
    INT8 = auto()
    BITS = auto()  #: any dtype


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-").replace(".", "-")


@dataclass(frozen=True)
class Tensor:
    name: str
    help: str
    holds: Holds = Holds.FLOATS
    place: Literal["argument", "required", "optional"] = "optional"
    #: Whether the operator packs it.
    weight: bool = False

    @property
    def bundle(self) -> str:
        """The parameter that it is a field of; empty if it is one itself."""
        return self.name.rpartition(".")[0]

    @property
    def label(self) -> str:
        return self.name.upper().replace(".", "_") if self.place == "argument" else flag_of(self.name)

    def declare(self) -> tuple[Any, object]:
        if self.place == "argument":
            return Annotated[str, typer.Argument(metavar=self.label, help=self.help)], inspect.Parameter.empty
        option = typer.Option(self.label, metavar="TENSOR", help=self.help)
        return Annotated[str | None, option], inspect.Parameter.empty if self.place == "required" else None


@dataclass(frozen=True)
class Setting:
    """An argument that is no tensor. One that is left out gets the operator's own default."""

    name: str
    help: str
    #: None for a flag.
    parse: Callable[[str], Any] | None = None
    metavar: str = "N"
    required: bool = False

    def declare(self) -> tuple[Any, object]:
        if self.parse is None:
            return Annotated[bool, typer.Option(flag_of(self.name), help=self.help)], False
        option = typer.Option(flag_of(self.name), metavar=self.metavar, help=self.help)
        return Annotated[str | None, option], inspect.Parameter.empty if self.required else None

    def read(self, text: Any) -> Any:
        return text if self.parse is None else parsed(self.parse, text, flag_of(self.name))


def parsed(parse: Callable[[str], T], text: str, label: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=label) from error


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    summary: str
    tensors: Sequence[Tensor]
    settings: Sequence[Setting]
    #: What follows the operator's name in an example: with files, and with shapes.
    examples: tuple[str, str]
    #: Multiplies and adds of the direct method, from the arguments and the shape of the first result.
    operations: Callable[[Arguments, tuple[int, ...]], int] = lambda arguments, shape: 0
    results: Sequence[str] = ("output",)
    #: The parameters that are objects, each with the class that takes its fields.
    bundles: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    #: Whether it may round activations to the type of a weight.
    rounds_activations: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    def result_names(self, arguments: Arguments) -> Sequence[str]:
        return (*self.results, "statistics") if arguments.get("statistics") is True else self.results

    def keywords(self, arguments: Arguments, layer: Callable[..., Any] = tw.Layer) -> dict[str, Any]:
        """The arguments as the function takes them, with layers made by `layer`."""
        plain = {tensor.name: None for tensor in self.tensors if "." not in tensor.name}
        plain |= {name: value for name, value in arguments.items() if "." not in name}
        for bundle, make in self.bundles.items():
            prefix = f"{bundle}."
            fields = {name.removeprefix(prefix): value for name, value in arguments.items() if name.startswith(prefix)}
            if fields:
                try:
                    plain[bundle] = (layer if make is tw.Layer else make)(**fields)
                except (TypeError, ValueError) as error:
                    raise ValueError(f"{self.name}: {bundle}: {str(error).removeprefix('Layer: ')}") from error
        return plain

    def expected(self, arguments: Arguments) -> Array:
        keywords = {name: value for name, value in self.keywords(arguments, Layer).items() if name != "out_dtype"}
        result: Array = getattr(_expected, self.name)(**keywords)
        return result


@dataclass(frozen=True)
class Request:
    """An operator with what the user wrote for it."""

    operator: Operator
    tensors: Mapping[Tensor, str]
    settings: Arguments


def add_command(app: typer.Typer, operator: Operator, action: Callable[..., None], epilog: str) -> None:
    """Adds a command that calls action(request, ...). It takes the operator's parameters and the action's own."""
    own: list[Tensor | Setting] = [*operator.tensors, *operator.settings]
    keyword = inspect.Parameter.KEYWORD_ONLY
    declared = {f"p_{each.name.replace('.', '_')}": each for each in own}

    def command(**values: Any) -> None:
        given = {each: text for key, each in declared.items() if (text := values.pop(key)) not in (None, False)}
        tensors = {each: text for each, text in given.items() if isinstance(each, Tensor)}
        settings = {each.name: each.read(text) for each, text in given.items() if isinstance(each, Setting)}
        action(Request(operator, tensors, settings), **values)

    parameters = []
    for key, each in declared.items():
        annotation, default = each.declare()
        parameters.append(inspect.Parameter(key, keyword, annotation=annotation, default=default))
    parameters += [each.replace(kind=keyword) for each in list(inspect.signature(action).parameters.values())[1:]]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    app.command(operator.name, help=operator.summary, epilog=epilog)(command)
