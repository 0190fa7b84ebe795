"""TIFFs as GDAL writes them."""

import numpy as np
import pytest

from urma.data.rasters import open_raster


def write_tiff(path, values, **options):
    pytest.importorskip("rasterio")
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = (values := np.atleast_3d(values)).shape
    with open_raster(
        path, "w", width=width, height=height, count=count, dtype=values.dtype, **options
    ) as file:
        file.write(np.moveaxis(values, 2, 0))
    return path


def on_a_map():
    rasterio = pytest.importorskip("rasterio")
    return {"crs": "EPSG:32640", "transform": rasterio.Affine(0.5, 0, 326_000, 0, -0.5, 2_790_000)}
