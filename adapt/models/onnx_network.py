"""An ONNX file in the place of a network. It labels frames, and cannot learn."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from urma.adapt.models.model_file import ModelFile
from urma.adapt.models.onnx_graph import Graph
from urma.adapt.models.onnx_outputs import choose, equals, segmentations
from urma.data.classes import IGNORE
from urma.data.images import Frame, Size, resize_frame
from urma.errors import InputError, listing
from urma.system import hardware
from urma.system.files import sha256

KEPT = "onnx"  # in a run's model folder, where no name of its data files can be taken


class OnnxNetwork(nn.Module):
    """Preprocessed N×3×H×W frames in, N×C×h×w scores out. A label scores 1 for its class, and 0 elsewhere.

    Its state is the digest of its files, which stands for their weights wherever a run hashes those.
    """

    def __init__(self, file: ModelFile, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.graph, self.width = Graph(file.locate(file.weights or "")), widths[0]
        found = segmentations(self.graph, file.size, named=file.output is not None or file.is_kept)
        self.output = choose(self.graph, found, file.output, widths)
        if (
            file.output is None
            and not file.is_kept
            and len(rivals := equals(self.graph, self.output, found)) > 1
        ):
            raise InputError(
                f"{self.graph.path} segments as {listing(each.name for each in rivals)}, and urma cannot "
                f"tell which is final. Set 'output' in {file.path}. "
                f"The likeliest is: output = {rivals[0].name!r}"
            )
        self.register_buffer("digest", torch.tensor([*bytes.fromhex(sha256(*self.files.values()))]).byte())
        given = file.input
        if self.graph.dtype == "uint8" and (given.scale, *given.mean, *given.std) != (1, 0, 0, 0, 1, 1, 1):
            raise InputError(
                f"{self.graph.path} takes pixels as they are, in uint8. "
                f"Under [input] in {file.path}, write scale = 1 and no mean or std."
            )

    @property
    def files(self) -> dict[str, Path]:
        """By their names in a run's model folder. The first is the graph's."""
        path = self.graph.path
        return {f"{KEPT}/{name}": path.parent / name for name in (path.name, *self.graph.data_files)}

    def forward(self, fed: Tensor) -> Tensor:
        maps = self.output.maps(*self.graph.run(fed, [self.output.name])).to(fed.device)
        return maps if self.output.channels else self._votes(maps.round())

    def bare(self, frame: Frame, size: Size) -> Callable[[], object]:
        """A run of the file alone, on every core, for timing. No work before or after it counts."""
        graph = Graph(self.graph.path, threads=hardware.cores())
        fed = torch.tensor(resize_frame(frame, graph.size_for(size))).permute(2, 0, 1)[None].float()
        return partial(
            graph.run, fed if graph.dtype == "uint8" else fed.contiguous() / 255, [self.output.name]
        )

    def _votes(self, labels: Tensor) -> Tensor:
        """255 and negative labels are no class."""
        if (most := int(labels.masked_fill(labels == IGNORE, 0).max())) >= self.width:
            raise InputError(
                f"{self.graph.path} gives the label {most}, but the model has {self.width} classes, from 0. "
                "List a class for each label. If one label is to be ignored, name it as ignore_index."
            )
        return (labels == torch.arange(self.width, device=labels.device).view(1, -1, 1, 1)).float()
