"""Which GPUs each TensorRT package builds for and runs on, and the install that works for the rest."""

from urma.errors import install_hint, listing
from urma.runtime.cuda.driver import Gpu

RTX = "tensorrt_rtx"
# The members of tensorrt_rtx.ComputeCapability: consumer and workstation cards, the A100 and the GB10.
RTX_CAPABILITIES = "7.5", "8.0", "8.6", "8.9", "12.0", "12.1"
LEAST_CAPABILITY = 7.5  # of tensorrt, from 10.5 on. Earlier releases of 10 also take 7.0


def supports(builder: str, gpu: Gpu, version: str | None = None) -> bool:
    """Whether this module, tensorrt or tensorrt_rtx, of this version or the latest, works on this GPU."""
    if builder == RTX:
        return gpu.capability in RTX_CAPABILITIES
    takes_volta = version is not None and version.split(".")[:2] in [["10", str(n)] for n in range(5)]
    return float(gpu.capability) >= (7.0 if takes_volta else LEAST_CAPABILITY)


def unsupported(builder: str, gpu: Gpu, version: str | None = None) -> str | None:
    """None where it works. Otherwise sentences that say why it does not, and what to install."""
    if supports(builder, gpu, version):
        return None
    takes = listing(RTX_CAPABILITIES) if builder == RTX else f"{LEAST_CAPABILITY} and later"
    instead = (
        "Use tensorrt" if supports("tensorrt", gpu) else "Run the .onnx file on ONNX Runtime for CUDA 12"
    )
    return (
        f"{builder} does not support {gpu}: it takes compute capability {takes}. "
        f"{instead}. {install_hint(extra_for(gpu))}"
    )


def extra_for(gpu: Gpu) -> str:
    """The extra that works on this GPU. CUDA 13 starts where tensorrt does."""
    return "gpu" if supports("tensorrt", gpu) else "gpu-cu12"
