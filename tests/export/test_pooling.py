import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from urma.data.images import Size
from urma.export.engine import build_engine
from urma.export.graph import build_graph
from urma.export.pooling import ExportablePooling
from urma.export.sessions import open_session
from urma.runtime.info import ModelInfo

POOLS = F.adaptive_avg_pool2d, F.adaptive_max_pool2d


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.pools = nn.ModuleList([*map(nn.AdaptiveAvgPool2d, (1, 6)), nn.AdaptiveMaxPool2d((2, 3))])

    def forward(self, x):
        return sum(F.interpolate(pool(x), x.shape[2:], mode="bilinear") for pool in self.pools) / 100


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("bins", [1, 2, 3, 6, 20, (None, 4), (5, 1)])
def test_windows_are_torchs(pool, bins):
    for shape in (12, 18), (7, 11), (1, 2):
        maps = torch.randn(2, 3, *shape)
        with ExportablePooling():
            found = pool(maps, bins)
        torch.testing.assert_close(found, pool(maps, bins))


@pytest.mark.parametrize("sizes", [[Size(37, 23)], [Size(37, 23), Size(24, 18), Size(50, 41)]])
def test_a_pyramid_exports_at_sizes_that_its_bins_do_not_divide(sizes, tmp_path):
    dynamic, outputs = len(sizes) > 1, ("labels", "probabilities")
    graph = build_graph(Pyramid(), sizes[0], batch=None if dynamic else 1, dynamic=dynamic, outputs=outputs)
    for count, size in enumerate(sizes, 1):
        frames = np.random.default_rng(0).integers(0, 256, (count, size.height, size.width, 3), np.uint8)
        wanted = Pyramid()(torch.from_numpy(frames).permute(0, 3, 1, 2).float()).softmax(1)
        np.testing.assert_allclose(open_session(graph).run(None, {"image": frames})[1], wanted, atol=1e-5)
    pytest.importorskip("tensorrt_rtx", reason="TensorRT's builder comes with urma[rtx]")
    onnx.save(graph, tmp_path / "m.onnx")
    ends = {"min_size": sizes[1], "max_size": sizes[2], "batch": 3, "dynamic_batch": True} if dynamic else {}
    build_engine(tmp_path / "m.onnx", tmp_path / "m.engine", ModelInfo(size=sizes[0], **ends))
