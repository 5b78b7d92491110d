"""From a graph that computes every stage of a cascade to one that stops at the first sure one."""

from collections.abc import Iterable, Sequence

import onnx
from onnx import helper

_ANSWER = 2  # An answer is the probabilities and the unknown score.


def in_stages(flat: onnx.GraphProto) -> onnx.GraphProto:
    """`flat` gives each early stage's answer and whether it is sure, and then the last answer."""
    graph = _from_stage(flat, list(flat.output), {value.name for value in flat.input})
    graph.input.extend(flat.input)
    return graph


def _from_stage(
    flat: onnx.GraphProto, outputs: Sequence[onnx.ValueInfoProto], known: set[str]
) -> onnx.GraphProto:
    """The first stage among `outputs`, with the rest in an If. Outer graphs hold the `known`."""
    own, later = outputs[: _ANSWER + 1], outputs[_ANSWER + 1 :]
    needed, nodes = {value.name for value in own} - known, []
    for node in reversed(flat.node):
        if needed.intersection(node.output):
            needed |= set(_inputs(node)) - known
            nodes.append(node)
    nodes.reverse()
    weights = [tensor for tensor in flat.initializer if tensor.name in needed]
    results = list(own[:_ANSWER])
    if later:
        known = known | needed | {name for node in nodes for name in node.output}
        kept, chosen = _renamed(results, "kept"), _renamed(results, "chosen")
        copies = [
            helper.make_node("Identity", [old.name], [new.name])
            for old, new in zip(results, kept, strict=True)
        ]
        choice = helper.make_node(
            "If",
            [own[_ANSWER].name],
            [value.name for value in chosen],
            then_branch=helper.make_graph(copies, "sure", [], kept),
            else_branch=_from_stage(flat, later, known),
        )
        nodes, results = [*nodes, choice], chosen
    return helper.make_graph(nodes, "stage", [], results, weights)


def _inputs(node: onnx.NodeProto) -> Iterable[str]:
    """With the values that its subgraphs read."""
    yield from filter(None, node.input)  # An empty name is an input that is left out.
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)


def _renamed(values: Sequence[onnx.ValueInfoProto], suffix: str) -> list[onnx.ValueInfoProto]:
    return [helper.make_value_info(f"{value.name}_{suffix}", value.type) for value in values]
