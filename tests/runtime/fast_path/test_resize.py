"""The kernel's source, compiled for the host, against Pillow."""

import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from scripts.resize_kernel import heading
from support.graphs import random_frame
from urma.data.images import Size
from urma.runtime.cuda.drivers import open_driver
from urma.runtime.cuda.staging import Staging
from urma.runtime.fast_path.resize import PTX, Resizer, plan

SIDES = np.random.default_rng(0).integers(1, 70, (40, 4)).tolist()
CAMERAS = [(1226, 370, 896, 272), (1920, 1080, 896, 272), (2, 400, 5, 30), (64, 90, 64, 20), (64, 20, 30, 20)]


@pytest.mark.parametrize("kind", ["bilinear", "bicubic", "nearest"])
def test_every_byte_is_pillows(stand_in, kind):
    stand_in("cuda-bindings")
    driver = open_driver(0)
    with driver.current():
        driver.create_stream()
        resize, inbound, outbound = Resizer(driver), Staging(driver), Staging(driver)
        for sides in SIDES + CAMERAS:
            source, target = Size(*sides[:2]), Size(*sides[2:])
            frame, way = random_frame(size=source), plan(source, target, kind)
            frame[::3] = 255 * (frame[::3] > 127)  # hard edges, where bicubic overshoots
            sent, *tables = inbound.send([frame, *way.tables])
            [(_, place)] = outbound.lay_out([((target.height, target.width, 3), frame.dtype)])
            resize(sent, place, way.axes, *tables)
            expected = Image.fromarray(frame).resize(target, Image.Resampling[kind.upper()])
            assert np.array_equal(outbound.read(place), expected), sides
        driver.release()


def test_the_ptx_was_written_from_this_source():
    assert PTX.read_bytes().startswith(heading()), "Run scripts/resize_kernel.py."


@pytest.mark.skipif(not shutil.which("ptxas"), reason="the CUDA toolkit is not installed")
def test_the_ptx_assembles(tmp_path):
    subprocess.run(["ptxas", "-arch=sm_90", PTX, "-o", tmp_path / "resize.cubin"], check=True)
