"""A fitted model as an ONNX graph, from pixels to probabilities."""

import json
from functools import partial

import onnx
import torch
from google.protobuf.message import Message
from onnx import helper
from torch import Tensor

from .. import __version__
from ..classifier.model import Model
from ..training.whitening import whiten
from .branching import in_stages
from .running import FORMAT_VERSION, OUTPUTS
from .tracing import trace

# The exporter fills these with stack traces, which hold paths and lines of source.
_NOTES = ("doc_string", "metadata_props")


def trace_model(model: Model, example: Tensor) -> onnx.ModelProto:
    """The graph for a single input, which is like `example`, of the model's `input_shape`."""
    return trace(partial(_answer_one, model), example.movedim(0, -1).contiguous())


def serialised(single: onnx.ModelProto, model: Model) -> bytes:
    """The file's content: the graph for a single input, repeated over a batch, with metadata."""
    takes_images = len(model.input_shape) == 3
    proto = helper.make_model(
        _over_batch(in_stages(single.graph), "images" if takes_images else "vectors"),
        ir_version=single.ir_version,
        opset_imports=single.opset_import,
        functions=single.functions,
        producer_name="metadelta",
        producer_version=__version__,
    )
    _strip_notes(proto)
    metadata = {
        "format_version": FORMAT_VERSION,
        "classes": model.classes.tolist(),
        "side" if takes_images else "length": model.input_shape[-1],
        "unknown_above": 1 - model.head.calibration.unknown_below,
        **({"columns": model.columns} if model.columns else {}),
    }
    helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
    return proto.SerializeToString()


def _answer_one(model: Model, item: Tensor) -> list[Tensor]:
    """For an image of (side, side, 3), or a vector: each stage's probabilities and unknown score.

    Those of an early stage are followed by whether it answers.
    """
    batch, learner, head = item.movedim(-1, 0)[None], model.learner, model.head
    features = learner.ensemble.fuse(
        {
            name: whiten(member.encoder.eval().features(batch, member.views), member.whitening)
            for name, member in learner.members.items()
        }
    )

    def outputs(scores: Tensor, familiarity: Tensor, *is_sure: Tensor) -> list[Tensor]:
        answer = head.probabilities(scores).to(torch.float32), (1 - familiarity).to(torch.float32)
        return [part[0] for part in (*answer, *is_sure)]

    scores = head.scores(features)
    judged = [stage.judge(features.only(stage.settings.blocks)) for stage in head.stages]
    last = outputs(scores, head.familiarity(features, scores))
    return [part for early in judged for part in outputs(*early)] + last


def _over_batch(graph: onnx.GraphProto, input_name: str) -> onnx.GraphProto:
    """Make a graph for one item the body of a Scan over any number of them.

    So no answer depends on the rest of its batch, memory does not grow with the batch, and code
    that reads the batch's size, as decoders do, can be traced.
    """

    def batched(name: str, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        kind = value.type.tensor_type
        shape = ["batch", *(axis.dim_value for axis in kind.shape.dim)]
        return helper.make_tensor_value_info(name, kind.elem_type, shape)

    inputs = [batched(input_name, graph.input[0])]
    outputs = list(map(batched, OUTPUTS, graph.output))
    scan = helper.make_node("Scan", [input_name], OUTPUTS, body=graph, num_scan_inputs=1)
    return helper.make_graph([scan], "metadelta", inputs, outputs, _matrices_taken_from(scan))


def _matrices_taken_from(node: onnx.NodeProto) -> list[onnx.TensorProto]:
    """ONNX Runtime keeps an extra copy of a subgraph's weights, but lays convolutions out for
    speed only if theirs are there. So the matrices go outside."""
    matrices = []
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        rows = [row for row, tensor in enumerate(graph.initializer) if len(tensor.dims) == 2]
        matrices += [graph.initializer.pop(row) for row in reversed(rows)]
        matrices += [matrix for inner in graph.node for matrix in _matrices_taken_from(inner)]
    return matrices


def _strip_notes(message: Message) -> None:
    for field, value in message.ListFields():
        if field.name in _NOTES:
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                _strip_notes(part)
