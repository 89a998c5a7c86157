"""Merges neighbouring steps into the forms that one operator computes.

A step is merged only into its one reader, so no value that anything else needs is lost or computed twice.
"""

from dataclasses import replace

from tilewright.torch._graph import Convolve, Node, Pointwise, Step, pending


def _finished(first: Step | None, then: Pointwise) -> Step | None:
    """One step that does `first` and `then`, if there is one."""
    if not isinstance(first, Convolve | Pointwise) or first.activation is not None:
        return None
    if first.residual is not None and (then.residual is not None or then.norm is not None):
        return None
    if isinstance(first, Convolve) and first.geometry.transposed and then.residual is not None:
        return None
    if then.norm is not None:
        if isinstance(first, Pointwise) or then.norm.running is None:
            return None
        first.fused.add("BatchNorm")
        filters = first.filters.followed_by(then.norm, first.geometry.transposed, first.geometry.groups)
        first = replace(first, filters=filters)
    return replace(first, residual=first.residual or then.residual, activation=then.activation)


def _merge_into_producer(node: Node, step: Pointwise) -> None:
    orders = [step]
    if step.norm is None and step.residual is not None:
        orders.append(replace(step, source=step.residual, residual=step.source))
    # Taking the later term of a sum leaves the order of the work, and so the memory held, as the model had it.
    for order in sorted(orders, key=lambda order: -order.source.serial):
        if order.source.is_only_for(node) and (merged := _finished(order.source.step, order)):
            node.set_step(merged)
            order.source.set_step(None)
            return


def _merge_into_gather(node: Node, step: Convolve) -> None:
    before = step.source.step
    if step.geometry.transposed or step.input_norm is not None or step.input_activation is not None:
        return
    if isinstance(before, Pointwise) and before.residual is None and step.source.is_only_for(node):
        node.set_step(replace(step, source=before.source, input_norm=before.norm, input_activation=before.activation))
        step.source.set_step(None)


def fuse(target: Node) -> None:
    """Rewrites the steps that lead to `target`."""
    for node in pending(target):
        if isinstance(node.step, Pointwise):
            _merge_into_producer(node, node.step)
        elif isinstance(node.step, Convolve):
            _merge_into_gather(node, node.step)
