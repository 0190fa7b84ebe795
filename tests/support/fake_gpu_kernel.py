"""The resize kernel on the stand-in GPU: its real source, compiled for the host, with a loop for the grid."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from support.fake_gpu import Misuse
from urma.runtime.fast_path.resize import PTX

FIELDS = 15
GRID = """
#define __global__
#define __device__
static thread_local struct { unsigned x; } blockIdx, blockDim, threadIdx;
#include "resize.cu"
static_assert(sizeof(Job) == FIELDS * 8, "the struct has no padding");
extern "C" void grid(unsigned blocks, unsigned threads, const Job *job) {
    for (blockDim.x = threads, blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            resize(*job);
}
"""


@cache
def compiled():
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    with tempfile.TemporaryDirectory() as folder:
        flags = "-O1", "-shared", "-fPIC", f"-DFIELDS={FIELDS}", f"-I{PTX.parent}", "-xc++", "-"
        subprocess.run(
            ["c++", *flags, "-o", library := Path(folder, "k.so")], input=GRID.encode(), check=True
        )
        return ctypes.CDLL(str(library))


def check_entry(ptx, name):
    if not ptx.endswith(b"\0") or f".entry {name}(".encode() not in ptx:
        raise Misuse(f"the module is not terminated, or has no kernel {name}")


def launch(gpu, blocks, threads, fields, stream):
    job, grid = np.array(fields, np.int64), compiled().grid
    if len(job) != FIELDS or not (blocks >= 1 and 1 <= threads <= 1024):
        raise Misuse("the launch does not fit the kernel")

    def run():
        _check_reach(gpu, *map(int, job))
        grid(blocks, threads, ctypes.c_void_p(job.ctypes.data))
        gpu.after("kernel", gpu.on_device(int(job[1]), 1))

    gpu.queue(stream, run)


def _check_reach(gpu, source, target, channels, source_step, target_step, *axes):
    """All that the kernel would touch lies inside one allocation for each array."""
    reads, writes = [(0, (channels - 1) * source_step)], [(0, (channels - 1) * target_step)]
    for table, count, taps, source_step, target_step in (axes[:5], axes[5:]):
        firsts = gpu.on_device(table, 4 * count * (taps + 1)).view(np.int32)[:: taps + 1]
        reads.append((int(firsts.min()) * source_step, (int(firsts.max()) + taps - 1) * source_step))
        writes.append((0, (count - 1) * target_step))
    for address, ends in ((source, reads), (target, writes)):
        low, high = sum(map(min, ends)), sum(map(max, ends))
        gpu.on_device(address + low, high - low + 1)
