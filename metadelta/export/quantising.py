"""Running the encoders' linear layers in int8, by ONNX Runtime's dynamic quantisation."""

import tempfile
from pathlib import Path

import onnx

from ..errors import MetaDeltaError
from .tracing import silenced


def quantised(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Convolutions stay in float32, since in int8 they are slower and lose accuracy."""
    from onnxruntime.quantization import quantize_dynamic

    if not (layers := _linear_layers(proto.graph)):
        raise MetaDeltaError(
            "--int8 speeds up the linear layers of encoders such as transformers and ConvNeXt, "
            "and this model has none. Drop it."
        )
    with tempfile.TemporaryDirectory() as folder, silenced():
        file = Path(folder, "quantised.onnx")
        # Without reduce_range, sums overflow on processors that lack the VNNI instructions.
        quantize_dynamic(
            proto, file, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_quantize=layers
        )
        return onnx.load(file)


def _linear_layers(graph: onnx.GraphProto) -> list[str]:
    """Those applied at each position of an image. Whitening and the head take one vector."""
    matrices = {weights.name for weights in graph.initializer if len(weights.dims) == 2}
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.value_info}
    return [
        node.name
        for node in graph.node
        if node.op_type == "MatMul"
        and node.input[1] in matrices
        and ranks.get(node.input[0], 0) > 2
    ]
