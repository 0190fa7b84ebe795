"""The one C file. All else about the package is in pyproject.toml."""

import sys

from setuptools import Extension, setup

stable = sys.version_info >= (3, 11)  # the stable ABI, which serves every later Python, had no buffers before
resample = Extension(
    "urma.data._resample",
    ["urma/data/_resample.c"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if stable else [],
    extra_compile_args=["-O3"],
    optional=True,  # with no C compiler the install goes on, and Pillow gives the same bytes more slowly
    py_limited_api=stable,
)
setup(ext_modules=[resample], options={"bdist_wheel": {"py_limited_api": "cp311"}} if stable else {})
