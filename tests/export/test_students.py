"""The built-in students export to every form. Their names differ only in repeated blocks and in stages."""

import pytest

from support import tiny
from urma.adapt import distil
from urma.export import engine, export

pytest.importorskip("tensorrt_rtx", reason="engines here need urma[rtx]")


@pytest.mark.parametrize("name", ["resnet18-011", "resnet18-2111"])
def test_a_student_exports_to_fp16_and_int8_and_builds_engines(name, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "installed", lambda: ["tensorrt_rtx"])
    teacher, city = tiny.write_model(tmp_path / "tiny"), tiny.write_city(tmp_path, "town")
    (student := teacher.with_name("student.toml")).write_text(
        f'build = "{name}"\nclasses = "classes.csv"\n[input]\nscale = 255\n'
    )
    options = {"size": "80x48", "steps": 10, "checks": 1, "device": "cpu"}  # 80 is no multiple of 32
    run = distil(teacher, student=student, images=city / "images/train", out=tmp_path / "run", **options)
    files = {file.name: file for file in export(run, fp16=True, int8=True, allow_worse=True).files}
    assert {"model.fp16.engine", "model.int8-trt.engine"} <= files.keys()
    assert all(files[f"model.{form}.onnx"].agreement for form in ("fp16", "int8", "int8-trt"))
