"""A network in memory as a graph with no Python objects in it, so that a run outlives its class."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

import torch
from torch import Tensor, nn

from urma.adapt.models.outputs import Key, main_output
from urma.adapt.models.programs import without_pickles
from urma.errors import InputError, first_line

GRAPH = "network.pt2"  # in a run's model folder
_PROVENANCE = "stack_trace", "nn_module_stack", "source_fn_stack", "from_node"  # with this machine's paths


class _Scores(nn.Module):
    def __init__(self, network: nn.Module, output: Key | None) -> None:
        super().__init__()
        self.module, self.output = network, output  # a name that load_weights passes over

    def forward(self, fed: Tensor) -> Tensor:
        return main_output(self.module(fed), self.output)


def traced(network: nn.Module, output: Key | None, fed: Tensor) -> bytes:
    """A .pt2 archive. It takes other sizes and batches than `fed`'s as far as the network's code allows.

    What the code assumes of a size becomes a check in the graph. `fed` has two frames.
    """
    scores, name = _Scores(network, output).eval(), type(network).__name__
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    with quiet(), torch.no_grad():
        with suppress(Exception):
            program = torch.export.export(
                scores, (fed,), dynamic_shapes=(free,), prefer_deferred_runtime_asserts_over_guards=True
            )
            program.graph_module(*_inputs(program, fed[:1]))
            return _saved(program, name)
        try:
            return _saved(torch.export.export(scores, (fed[:1],)), name)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"torch.export cannot trace {name}, so a run could neither keep nor export it. "
                f"{first_line(error)}. Take branches on a tensor's values out of forward()."
            ) from error


def _inputs(program: torch.export.ExportedProgram, fed: Tensor) -> list[Any]:
    stored = {**program.state_dict, **program.constants}
    return [stored[spec.target] if spec.target else fed for spec in program.graph_signature.input_specs]


def _saved(program: torch.export.ExportedProgram, name: str) -> bytes:
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            for key in _PROVENANCE:
                node.meta.pop(key, None)
    torch.export.save(program, archive := io.BytesIO())
    return without_pickles(archive, name).getvalue()


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter logs, warns and prints whole graphs, none of which a user can act on."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def known_arguments(network: nn.Module) -> dict[str, Any]:
    """What it was built with, where its library records that."""
    config: Any = getattr(network, "config", None)
    if hasattr(network, "config_class"):  # transformers
        return {key: value for key, value in json.loads(config.to_json_string()).items() if key[0] != "_"}
    if type(network).__module__.startswith("segmentation_models_pytorch.") and isinstance(config, dict):
        with suppress(TypeError):
            return json.loads(json.dumps(config | {"encoder_weights": None}))
    return {}
