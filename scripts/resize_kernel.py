"""Compile runtime/fast_path/resize.cu into the resize.ptx beside it. It needs no GPU.

pip install --target DIR nvidia-cuda-nvrtc-cu12==12.1.105
python -m scripts.resize_kernel DIR/nvidia/cuda_nvrtc/lib/libnvrtc.so.12

A driver loads PTX of its own release or older, for its own GPU or older. Hence the old compiler and target.
"""

import ctypes
from pathlib import Path

import click

from urma.runtime.fast_path.resize import PTX
from urma.system.files import sha256, write_bytes

SOURCE = PTX.with_suffix(".cu")
TARGET = b"--gpu-architecture=compute_50"


def heading() -> bytes:
    """Ties the PTX to its source."""
    return f"// Written by scripts/resize_kernel.py from {SOURCE.name}, {sha256(SOURCE)}\n".encode()


def compiled(library: Path) -> bytes:
    for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    nvrtc, program, size = ctypes.CDLL(str(library)), ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), SOURCE.name.encode(), 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(TARGET))
    what = "ProgramLog" if failed else "PTX"
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    getattr(nvrtc, f"nvrtcGet{what}")(program, text := ctypes.create_string_buffer(size.value))
    if failed:
        raise click.ClickException(text.value.decode())
    return text.value.rstrip() + b"\n"


@click.command()
@click.argument("library", type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path))
def main(library: Path) -> None:
    """Write resize.ptx with this NVRTC library."""
    write_bytes(PTX, heading() + compiled(library))
    click.echo(f"Wrote {PTX}")


if __name__ == "__main__":
    main()
