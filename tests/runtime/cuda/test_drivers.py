"""The CUDA drivers on a real GPU. They need no TensorRT."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from urma import UnavailableError
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.runtime.cuda.cuda_bindings_driver import CudaBindingsDriver
from urma.runtime.cuda.pycuda_driver import PycudaDriver

pytestmark = pytest.mark.skipif(find_gpu() is None, reason="there is no NVIDIA GPU")
DRIVERS = {"cuda.bindings": CudaBindingsDriver, "pycuda": PycudaDriver}
SHAPE = 1, 1024, 2048, 3


@pytest.fixture(params=DRIVERS)
def driver(request):
    pytest.importorskip(request.param, reason=f"{request.param} is not installed")
    driver = DRIVERS[request.param](0)
    with driver.current():
        assert driver.create_stream()
    yield driver
    with driver.current():
        driver.release()


def there_and_back(driver):
    """Two pinned buffers over one block of the GPU's memory, and the copies from the first to the second."""
    sent, received = (driver.allocate(SHAPE, np.dtype(np.uint8)) for _ in range(2))
    received = replace(received, address=sent.address)

    def enqueue():
        driver.upload(sent)
        driver.download(received)
        return True

    return sent.host, received.host, enqueue


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, SHAPE, dtype=np.uint8)


def test_copies_keep_their_order_whichever_thread_queues_them(driver):
    with driver.current():
        sent, received, enqueue = there_and_back(driver)

    def arrives(seed):
        with driver.current():
            sent[:] = noise(seed)
            enqueue()
            driver.synchronize()
        return np.array_equal(received, noise(seed))

    with ThreadPoolExecutor(1) as pool:
        assert [arrives(0), pool.submit(arrives, 1).result(), arrives(2)] == [True] * 3


def test_a_graph_runs_nothing_as_it_is_captured_and_new_data_at_each_replay(driver):
    if isinstance(driver, PycudaDriver):
        pytest.skip("pycuda has no CUDA graphs")
    with driver.current():
        sent, received, enqueue = there_and_back(driver)
        sent[:], received[:] = 1, 0
        assert driver.capture(enqueue)
        driver.synchronize()
        assert not received.any()
        for seed in range(3):
            sent[:] = noise(seed)
            driver.replay()
            driver.synchronize()
            assert np.array_equal(received, noise(seed))


def test_the_stream_works_after_a_capture_that_failed(driver):
    with driver.current():
        sent, received, enqueue = there_and_back(driver)
        assert not driver.capture(lambda: False)
        assert not driver.capture(driver.synchronize)  # which CUDA forbids during a capture
        sent[:] = noise(0)
        enqueue()
        driver.synchronize()
        assert np.array_equal(received, noise(0))


def test_it_names_the_gpu_that_torch_does_and_reads_torchs_memory(driver):
    torch = pytest.importorskip("torch", reason="torch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("torch sees no CUDA device")
    assert driver.gpu.name == torch.cuda.get_device_name(0)
    assert driver.gpu.capability == "{}.{}".format(*torch.cuda.get_device_capability(0))
    tensor = torch.arange(1000.0, device="cuda")
    torch.cuda.synchronize()
    with driver.current():
        buffer = replace(driver.allocate((1000,), np.dtype(np.float32)), address=tensor.data_ptr())
        driver.download(buffer)
        driver.synchronize()
        assert np.array_equal(buffer.host, np.arange(1000))


def test_a_gpu_that_is_not_there_is_refused(driver):
    with pytest.raises(UnavailableError, match="no GPU cuda:99"):
        type(driver)(99)
