"""The quick check, before hours of adaptation, that a model will export."""

from typing import TYPE_CHECKING

from urma.data.images import Size, SizeLike, parse_size
from urma.errors import InputError, UnavailableError, first_line, require
from urma.export.collection import without_collection
from urma.system.files import StrPath
from urma.system.progress import log

if TYPE_CHECKING:
    import onnx

    from urma.adapt.models.model import Model


def require_packages() -> None:
    require("adapt", "Export", "torch", "onnx", "onnxscript", "safetensors")
    require("cpu", "Checking an export", "onnxruntime")


def check_exportable(
    model_path: "StrPath | Model",
    size: SizeLike,
    *,
    family: str | None = None,
    classes: StrPath | None = None,
) -> None:
    """Raise InputError, naming the layer or operator, unless the model exports to ONNX at this size.

    `model_path`, `family` and `classes` are as for `adapt`. No frame is read and nothing is written. A layer
    that only TensorRT refuses gets a warning, because the ONNX files are of use without an engine.
    """
    parsed = parse_size(size)
    require_packages()
    with without_collection():
        from urma.adapt.models.dry_run import fit
        from urma.adapt.models.model import Model, load_model
        from urma.adapt.models.tracing import quiet

        if isinstance(model_path, Model):  # as `adapt` hands a module to its `preflight`
            return check_model(model_path.clone().cpu(), parsed)
        model = load_model(model_path, family=family, classes=classes)
        try:
            check_model(model, parsed)  # tracing computes nothing, whereas a dry run costs several passes
        except InputError:
            with quiet():  # it may find the right output among several, or else the plainer cause
                fit(model, parsed)
            check_model(model, parsed)


def check_model(model: "Model", size: Size) -> None:
    """`check_exportable`, for a model that is loaded."""
    require_packages()
    from urma.export.engine import RefusedError, check_parses
    from urma.export.graph import build_graph

    graph = build_graph(model, size)
    check_loads(graph)
    try:
        check_parses(graph.SerializeToString())
    except RefusedError as error:
        log.warning(f"Export will write ONNX files but no engine. {error}")
    except UnavailableError:
        return  # export itself says what to install


def check_loads(graph: "onnx.ModelProto") -> None:
    """torch can write operators that ONNX Runtime does not have."""
    from urma.export.sessions import open_session

    try:
        open_session(graph, optimise=False)
    except Exception as error:  # its errors share no narrower base
        raise InputError(
            f"The network cannot be exported, since ONNX Runtime refuses its graph ({first_line(error)}). "
            "Write that layer with other operators, in float32."
        ) from error
