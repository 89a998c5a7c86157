"""Swin blocks in an exported or compiled graph, which holds only the operators that they called.

A node says which module made it, so a block's nodes can be cut out as a graph of their own. Its weights, window and
shift are read from that. It is then tried against the operator, and it runs whenever the operator cannot.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from tilewright.torch._ambient import privately
from tilewright.torch._deferred import resolve
from tilewright.torch._derived import Cache
from tilewright.torch._nodes import copy_into
from tilewright.torch._replacement import Operator, run_now
from tilewright.torch._settings import Settings
from tilewright.torch._swin_block import UnfitError, agree
from tilewright.torch._swin_operator import Attention, Weights, swin_block
from tilewright.torch._tensors import FLOATS, carries_metadata

_CLASSES = ("SwinTransformerBlock", "SwinLayer")
_CALLS = ("call_function", "call_method")
_ACTIVATIONS = ("gelu", "relu", "silu")
#: All that a block may do with its input. A trial would miss something like a clamp, which acts only on rare values.
_USUAL = {
    *_ACTIVATIONS,
    *("layer_norm", "linear", "matmul", "softmax", "scaled_dot_product_attention", "add", "mul", "div", "truediv"),
    *("view", "reshape", "permute", "transpose", "contiguous", "roll", "pad", "getitem", "select", "slice", "unbind"),
    *("dropout", "to", "alias", "_assert_tensor_metadata"),
}


def _name(node: fx.Node) -> str:
    """The same for PyTorch's function, its method and its ATen operator."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _argument(node: fx.Node, position: int, keyword: str, default: Any = None) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(keyword, default)


def _is_tensor(node: fx.Node) -> bool:
    value = node.meta.get("val", node.meta.get("example_value"))
    return not isinstance(value, int | float | torch.SymInt | torch.SymFloat | torch.SymBool | torch.Size)


def _descendants(nodes: Iterable[fx.Node], starts: Iterable[fx.Node]) -> set[fx.Node]:
    """Those whose values depend on the starts' values, and not only on their shapes."""
    found = set(starts)
    for node in nodes:
        if _is_tensor(node) and _name(node) != "new_zeros" and not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


class _Fit(NamedTuple):
    size: Sequence[int]
    window: Sequence[int]
    shift: Sequence[int]
    eps: list[float]
    strides: Sequence[int]  #: of the result, which later views rely on


class _Watcher(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, watched: set[fx.Node]) -> None:
        super().__init__(module)
        self.watched, self.shapes = watched, dict[int, Sequence[int]]()
        self.shifts, self.eps = list[Any](), list[Any]()

    def run_node(self, node: fx.Node) -> Any:
        if node in self.watched and _name(node) == "roll":
            self.shifts.append(fx.node.map_arg(_argument(node, 1, "shifts"), self.env.__getitem__))
        if node in self.watched and _name(node) == "layer_norm":
            self.eps.append(fx.node.map_arg(_argument(node, 4, "eps", 1e-5), self.env.__getitem__))
        result = super().run_node(node)
        if node in self.watched and isinstance(result, Tensor):
            self.shapes.setdefault(result.ndim, result.shape)
        return result


class GraphBlock:
    """It takes the block's input, and then all else that its nodes read."""

    def __init__(self, graph: fx.Graph, name: str, settings: Settings) -> None:
        self.original, self.name, self.settings = fx.GraphModule(nn.Module(), graph), name, settings
        self.has_run = False  #: on the operator
        inputs = [node for node in graph.nodes if node.op == "placeholder"]
        self.path = _descendants(graph.nodes, inputs[:1])
        steps = [node for node in graph.nodes if node in self.path and node.op in _CALLS]
        names = [_name(node) for node in steps]
        norms, linears = ([node for node in steps if _name(node) == kind] for kind in ("layer_norm", "linear"))
        lookups = [n for n in graph.nodes if _name(n) in ("index", "getitem") and len(n.all_input_nodes) == 2]
        lookups = [node for node in lookups if node not in self.path and node.args[0] in inputs]
        activations = [name for name in names if name in _ACTIVATIONS]
        if not _USUAL.issuperset(names) or (len(norms), len(lookups), len(activations)) != (2, 1, 1):
            raise UnfitError
        if len(linears) not in (4, 6) or any(node.kwargs.get("approximate", "none") != "none" for node in steps):
            raise UnfitError
        table, index = lookups[0].all_input_nodes
        while index.all_input_nodes:
            index = index.all_input_nodes[0]

        def place(node: fx.Node | None) -> int | None:
            if node is not None and node not in inputs:
                raise UnfitError
            return None if node is None else inputs.index(node)

        self.matrices = [place(_argument(node, 1, "weight")) for node in linears]
        self.biases = [place(_argument(node, 2, "bias")) for node in linears]
        self.norms = [place(_argument(node, *each)) for node in norms for each in ((2, "weight"), (3, "bias"))]
        self.table, self.index = place(table), place(index)
        self.weights = {*self.matrices, *self.biases, *self.norms, self.table}
        self.activation = activations[0]
        self.roll_first = {"roll", "pad"} <= {*names} and names.index("roll") < names.index("pad")

    def _compute(self, values: Sequence[Any], fit: _Fit, cache: Cache) -> Tensor:
        at: dict[Any, Any] = {None: None, **dict(enumerate(values))}
        x, table = at[0], at[self.table]
        matrices, biases, norms = ([at[place] for place in each] for each in (self.matrices, self.biases, self.norms))
        scale = (x.shape[-1] // table.shape[1]) ** -0.5
        attention = Attention(table, at[self.index], fit.size, fit.window, fit.shift, scale, self.roll_first)
        dense = x if x.is_contiguous() else copy_into(x, x.new_empty(x.shape))
        weights = Weights(self.name, matrices, biases, norms, fit.eps, [])
        y = swin_block(dense, weights, attention, self.activation, cache)
        return y if y.stride() == fit.strides else copy_into(y, y.new_empty_strided(y.shape, fit.strides))

    def _try(self, values: Sequence[Any]) -> _Fit | None:
        """With random weights, since the model's may hide a difference that later ones would show."""
        generator, trial = torch.Generator().manual_seed(0), list(values)
        for place, value in enumerate(values):
            if place == 0 or place in self.weights:
                spread = value.shape[1] ** -0.5 if place in self.matrices else 1
                trial[place] = torch.empty_like(value).normal_(0, spread, generator=generator)
        watcher = _Watcher(self.original, self.path)
        try:
            expected = watcher.run(*trial)
            axes = max(2, trial[0].ndim - 2)
            size, window = watcher.shapes[axes + 2][1:-1], watcher.shapes[2 * axes + 2][2:-1:2]
            shift = [-each for each in watcher.shifts[0]] if watcher.shifts else [0] * axes
            fit = _Fit(size, window, shift, watcher.eps, expected.stride())
            return fit if agree(self._compute(trial, fit, Cache(trial[0], False)), expected, trial[0]) else None
        except (IndexError, KeyError, RuntimeError, TypeError, ValueError):
            return None

    def __call__(self, *values: Any) -> Any:
        x, weights = values[0], [values[place] for place in self.weights if place is not None]
        if Operator.operand_obstacle(x, weights) or x.dtype != torch.float32 or carries_metadata(x):
            return self.original.forward(*values)
        values = tuple(map(resolve, values))
        others = [value for place, value in enumerate(values) if place and place not in self.weights]
        # With dynamic shapes, the compiler passes a Python float as a tensor.
        others = [value.item() if isinstance(value, Tensor) and value.ndim == 0 else value for value in others]
        tensors = [value for value in others if isinstance(value, Tensor)]
        if any(tensor.dtype not in (*FLOATS, torch.int64) for tensor in tensors):
            return self.original.forward(*values)
        key = x.shape, x.stride(), *(value for value in others if not isinstance(value, Tensor))
        fit = privately(Cache(self, False).get, key, tensors, partial(self._try, values))
        if fit is None:
            return self.original.forward(*values)
        self.has_run = True
        return run_now(partial(self._compute, values, fit, Cache(self.original, self.settings.frozen)), [x])


def _find_blocks(graph: fx.Graph) -> dict[tuple[str, str], list[fx.Node]]:
    blocks = defaultdict(list)
    for node in graph.nodes:
        for key, (path, cls) in node.meta.get("nn_module_stack", {}).items():
            if node.op in _CALLS and str(getattr(cls, "__name__", cls)).rpartition(".")[2] in _CLASSES:
                blocks[key, path].append(node)
                break
    return blocks


def _find_masks(graph: fx.Graph, inside: set[fx.Node]) -> list[set[fx.Node]]:
    """Connected calls that depend on no input, and that only blocks read. Some write in place, so all go together."""
    inputs = [node for node in graph.nodes if node.op == "placeholder" and _is_tensor(node)]
    left = {node for node in graph.nodes if node.op in _CALLS and _is_tensor(node)}
    left -= _descendants(graph.nodes, inputs) | inside
    masks = []
    while left:
        group, stack = set[fx.Node](), [left.pop()]
        while stack:
            group.add(node := stack.pop())
            stack += (near := left.intersection([*node.all_input_nodes, *node.users]))
            left -= near
        if (readers := {user for node in group for user in node.users} - group) and readers <= inside:
            masks.append(group)
    return masks


def _cut_out(nodes: Sequence[fx.Node], x: fx.Node, result: fx.Node) -> tuple[fx.Graph, list[fx.Node]]:
    """A copy of the nodes, and what it takes."""
    own = set(nodes)
    taken = list(dict.fromkeys([x, *(each for node in nodes for each in node.all_input_nodes if each not in own)]))
    graph = fx.Graph()
    copies = {node: graph.placeholder(f"input_{place}") for place, node in enumerate(taken)}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    for node in taken:
        copies[node].meta = node.meta
    graph.output(copies[result])
    return graph, taken


def _as_function(block: GraphBlock) -> Callable[..., Any]:
    def tilewright_swin_block(*values: Any) -> Any:
        return block(*values)

    return tilewright_swin_block


class Rewritten(NamedTuple):
    source: Callable[..., Any]  #: the module's own forward
    forward: Callable[..., Any]  #: takes the module too
    blocks: Sequence[GraphBlock]


def with_swin_blocks(module: fx.GraphModule, settings: Settings) -> Rewritten:
    """The module is left as it is."""
    source = type(module).forward
    if not _find_blocks(module.graph):
        return Rewritten(source, source, [])
    graph = copy.deepcopy(module.graph)
    groups, blocks = _find_blocks(graph), []
    masks = _find_masks(graph, {node for nodes in groups.values() for node in nodes})
    for (_, path), nodes in groups.items():
        own, read = set(nodes), {each for node in nodes for each in node.all_input_nodes}
        results = [node for node in nodes if not own.issuperset(node.users)]
        norm = next((node for node in nodes if _name(node) == "layer_norm"), None)
        if norm is None or len(results) != 1:
            continue
        x = norm.all_input_nodes[0]
        needed = own.union(*(mask for mask in masks if mask & read))
        cut, taken = _cut_out([node for node in graph.nodes if node in needed], x, results[0])
        try:
            blocks.append(block := GraphBlock(cut, path, settings))
        except UnfitError:
            continue
        with graph.inserting_after(nodes[-1]):
            call = graph.call_function(_as_function(block), tuple(taken))
        results[0].replace_all_uses_with(call, lambda user, own=own: user not in own)
        for node in reversed(nodes):
            graph.erase_node(node)
    unread = set[fx.Node]().union(*(mask for mask in masks if all(mask.issuperset(node.users) for node in mask)))
    for node in [node for node in reversed(graph.nodes) if node in unread]:
        graph.erase_node(node)
    return Rewritten(source, type(fx.GraphModule(module, graph)).forward, blocks)
