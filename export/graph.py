"""From a torch model to one fp32 ONNX graph that takes frames and gives labels."""

import ast
from collections.abc import Sequence

import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn

from urma.adapt.models.model import Model
from urma.adapt.models.tracing import quiet
from urma.data.images import Size
from urma.data.pixels import BYTES
from urma.errors import InputError
from urma.export.collection import without_collection
from urma.export.diagnostics import diagnose
from urma.export.folding import fold_resized_weights
from urma.export.pooling import ExportablePooling
from urma.runtime.info import CONFIDENCE, INPUT, LABELS, PROBABILITIES

OPSET = 18  # at 19, ONNX Runtime 1.23 has no CUDA kernel for Resize, Pad, AveragePool or Equal
_WRAP_OPSET = 19  # which brought Pad's mode wrap, and changed nothing that 18 can say
IR_VERSION = 9  # so that old runtimes load the file
MAX_WEIGHT_BYTES = 2 * 10**9  # one ONNX file holds under 2 GiB


class Deployed(nn.Module):
    """The exported contract around a model: N×H×W×C frames in, uint8 N×H×W labels out.

    Frames of more than 8 bits come as floats from 0 to 1, since TensorRT takes no 16-bit integers.
    """

    def __init__(self, model: nn.Module, outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.outputs = model, outputs

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        # TensorRT transposes no uint8, and casts to and from it only by way of float.
        pixels = (255 * image if image.is_floating_point() else image.float()).permute(0, 3, 1, 2)
        with ExportablePooling():
            if len(self.outputs) == 1:
                return (self.model(pixels).argmax(1).float().to(torch.uint8),)
            logits, probabilities, confidence = outputs_of(self.model, pixels)
        labels = logits.argmax(1).float().to(torch.uint8)
        found = {LABELS: labels, PROBABILITIES: probabilities, CONFIDENCE: confidence}
        return tuple(found[name] for name in self.outputs)


def outputs_of(model: nn.Module, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The logits, each class's probability, and that of each pixel's label."""
    if not (isinstance(model, Model) and model.sigmoids):
        probabilities = (logits := model(pixels)).softmax(1)
        return logits, probabilities, probabilities.amax(1)
    logits, probabilities = model.with_probabilities(pixels)
    return logits, probabilities, (probabilities * (logits == logits.amax(1, keepdim=True))).amax(1)


def build_graph(
    model: nn.Module,
    size: Size,
    *,
    batch: int | None = 1,
    dynamic: bool = False,
    outputs: Sequence[str] = (LABELS,),
    dtype: str = BYTES,
) -> onnx.ModelProto:
    """The graph of a model that maps N×C×H×W pixels to logits, with batch normalisation folded.

    It is traced at `size`. A dynamic graph keeps whatever branches the network takes at that size.
    A `batch` of None is left free.
    """
    weight_bytes = sum(weight.numel() * weight.element_size() for weight in model.parameters())
    if weight_bytes > MAX_WEIGHT_BYTES:
        raise InputError(
            f"The network has {weight_bytes / 10**9:.1f} GB of weights, and one ONNX file holds "
            f"{MAX_WEIGHT_BYTES / 10**9:g} GB. Use a smaller network."
        )
    deployed = Deployed(model, outputs).eval()
    shape = batch or 2, size.height, size.width, model.channels if isinstance(model, Model) else 3
    example = torch.zeros(shape, dtype=getattr(torch, dtype))
    free = ({} if batch else {0: "batch"}) | ({1: "height", 2: "width"} if dynamic else {})
    try:
        with quiet(), without_collection(), torch.no_grad():
            program = torch.onnx.export(
                deployed,
                (example,),
                input_names=[INPUT],
                output_names=list(outputs),
                dynamic_shapes=(dict.fromkeys(free, torch.export.Dim.AUTO),) if free else None,
                opset_version=OPSET,
                dynamo=True,
                optimize=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        how = "with dynamic sizes" if dynamic else "with a dynamic batch" if free else f"at {size}"
        raise InputError(f"The network cannot be exported {how}. {diagnose(error, deployed)}") from error
    assert program is not None
    _name_nodes(program.model.graph)
    _drop_provenance(program.model)
    if any(map(_pads_in_a_circle, program.model.graph.all_nodes())):
        program.model.opset_imports[""] = _WRAP_OPSET
    program.model.ir_version = IR_VERSION
    fold_resized_weights(program.model)
    graph = program.model_proto
    if free:
        _check_free(program.exported_program, free)
        _name_sides(graph.graph, free)
    return graph


def _pads_in_a_circle(node: ir.Node) -> bool:
    return node.op_type == "Pad" and node.attributes.get_string("mode") == "wrap"


def _check_free(program: torch.export.ExportedProgram | None, free: dict[int, str]) -> None:
    """The exporter leaves a side symbolic in the graph even where the layers hold its value."""
    assert program is not None
    (image,) = (node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs)
    sides = [image.meta["val"].shape[axis] for axis in free]
    symbols = [side.node.expr if isinstance(side, torch.SymInt) else None for side in sides]
    ranges = [program.range_constraints.get(symbol) for symbol in symbols]
    fixed = [
        name for name, span in zip(free.values(), ranges, strict=True) if not span or span.is_singleton()
    ]
    if "batch" in fixed:
        raise InputError(
            "The network cannot be exported with a dynamic batch, because its code turns the count of frames "
            "into a fixed number, as a loop over them does. Give --batch a number."
        )
    if fixed or len(set(symbols)) < len(symbols):
        raise InputError(
            "The network cannot be exported with dynamic sizes, because its code turns the frame's size into "
            "a fixed number, as a table of positions for one size does. Export it at a fixed size."
        )


def _name_sides(graph: onnx.GraphProto, free: dict[int, str]) -> None:
    """Call the free sides `batch`, `height` and `width`, in place of the exporter's symbols and formulas."""
    for value in graph.value_info:
        for side in value.type.tensor_type.shape.dim:
            side.ClearField("dim_param")
    for value in (*graph.input, *graph.output):
        for axis, name in free.items():
            place = axis + (axis > 0 and value.name == PROBABILITIES)
            value.type.tensor_type.shape.dim[place].dim_param = name


def _name_nodes(graph: ir.Graph) -> None:
    """Name each node 'layer/Operator_number', so that any tool's message points into the user's network."""
    for number, node in enumerate(graph):
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        path = scopes[-2] if len(scopes) > 1 else ""  # the last scope is the operator itself
        layer = path.removeprefix("model").removeprefix(".network").removeprefix(".")
        node.name = f"{layer}/{node.op_type}_{number}".removeprefix("/")


def _drop_provenance(model: ir.Model) -> None:
    """The exporter notes stack traces, with this machine's paths and source lines, all over the graph."""
    for graph in model.graphs():
        values = [*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)]
        parts: list[ir.Graph | ir.Node | ir.Value] = [graph, *graph, *values]
        for part in parts:
            part.metadata_props.clear()
            part.doc_string = None
