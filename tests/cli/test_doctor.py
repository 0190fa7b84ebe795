import json
import os
import subprocess
import sys

import onnxruntime
import pytest

from urma.data import resample
from urma.system import hardware

OPTIONAL = "torch", "onnx", "onnxruntime", "openvino", "tensorrt", "tensorrt_rtx", "cuda", "pycuda", "av"


def doctor(*args, without=OPTIONAL, **environment):
    code = f"import sys; sys.modules.update(dict.fromkeys({without})); import urma.cli; exit(urma.cli.main())"
    command = [sys.executable, "-c", code, "doctor", *args]
    return subprocess.check_output(command, text=True, env=os.environ | environment)


def test_a_bare_install_gets_a_reason_and_a_command_for_everything(cwd):
    found, text = json.loads(doctor("--json")), doctor()
    assert {one["backend"] for one in found["backends"]} == {"onnxruntime", "openvino", "tensorrt"}
    assert all(one["problem"] and not one["usable"] for one in found["backends"])
    assert "No back end works" in found["notes"][-1]
    for extra in ("cpu", "gpu", "rtx", "openvino", "adapt", "video"):
        assert f'pip install ".[{extra}]"\n' in text


def test_a_package_that_is_broken_is_told_from_one_that_is_absent(cwd):
    (cwd / "onnxruntime.py").write_text("raise ImportError('libgone.so is absent')")
    text = doctor(without=tuple(set(OPTIONAL) - {"onnxruntime"}), PYTHONPATH=str(cwd), COLUMNS="200")
    assert "installed but does not load (ImportError: libgone.so is absent)" in text


def test_a_working_back_end_is_listed_with_its_version(urma):
    found = json.loads(urma("doctor --json").out)
    (cpu,) = (one for one in found["backends"] if (one["backend"], one["device"]) == ("onnxruntime", "cpu"))
    assert (cpu["usable"], cpu["version"]) == (True, onnxruntime.__version__)
    assert found["hardware"]["features"] == hardware.features()
    assert [ability["missing"] for ability in found["abilities"]] == [[], []]


@pytest.mark.parametrize(
    ("features", "said"),
    [(["avx2"], "gain less"), (["avx2", "avx_vnni"], "likely to pay"), ([], "none known")],
)
def test_the_processors_features_are_explained(urma, monkeypatch, features, said):
    monkeypatch.setattr(hardware, "features", lambda: features)
    assert said in " ".join(urma("doctor").out.split())


def test_two_builds_of_onnx_runtime_are_pointed_out(urma, monkeypatch):
    monkeypatch.setattr(hardware, "versions", lambda: {"onnxruntime": "1", "onnxruntime-gpu": "1"})
    assert "pip uninstall" in json.loads(urma("doctor --json").out)["notes"][-1]


def test_a_mix_of_cuda_versions_is_pointed_out(urma, monkeypatch):
    monkeypatch.setattr(hardware, "versions", lambda: {"torch": "2.10.0+cu128", "tensorrt-cu13": "11.4"})
    said = " ".join(urma("doctor").out.split())
    assert "2.10.0+cu128, for CUDA 12" in said and "The CUDA versions do not match" in said


@pytest.mark.parametrize("built", [True, False])
def test_it_says_whether_the_c_resizer_was_built(urma, monkeypatch, built):
    monkeypatch.setattr(resample, "is_built", lambda: built)
    said = " ".join(urma("doctor").out.split())
    assert ("C resizer built" in said, "Install a C compiler" in said) == (built, not built)
