"""Resizing weights once, as a graph is exported, and not for every frame.

A vision transformer resizes its position embeddings to the frame. The exporter leaves that in the graph,
where INT8 would take the result for an activation, and OpenVINO then fails to load the file.
"""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from urma.export.nodes import constant, operands
from urma.export.sessions import open_session

_REARRANGING = "Slice", "Gather", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Cast", "Resize"


def fold_resized_weights(model: ir.Model) -> None:
    graph, fixed = model.graph, set(model.graph.initializers.values())
    for node in list(graph):
        if node.op_type not in _REARRANGING or not fixed.issuperset(operands(node)):
            continue
        [result] = node.outputs
        if node.op_type == "Resize":
            part = ir.Model(ir.convenience.extract(graph, [], [result]), ir_version=model.ir_version)
            [values] = open_session(ir.to_proto(part), optimise=False).run(None, {})
            result.replace_all_uses_with(result := constant(graph, f"{result.name}.folded", values))
        fixed.add(result)
    RemoveUnusedNodesPass()(model)
