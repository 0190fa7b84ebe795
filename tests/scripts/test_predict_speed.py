from PIL import Image

from scripts import predict_speed
from support.graphs import random_frame, write_onnx
from urma.data.images import Size


def test_the_command_is_timed_beside_each_stage_and_all_of_them_write(cwd, monkeypatch):
    monkeypatch.setattr(predict_speed, "SIZE", Size(64, 48))
    Image.fromarray(random_frame()).save("a.png")
    video = predict_speed.write_inputs(cwd, cwd, 3)["video"]
    with predict_speed.Segmenter(write_onnx(cwd / "model.onnx")) as segment:
        row = predict_speed.row(segment, video, "index", 3, cwd / "out", 0)
    masks = [sorted((cwd / "out" / folder).glob("*.png")) for folder in ("alone", "whole/video")]
    alone, whole = ([Image.open(path).tobytes() for path in paths] for paths in masks)
    assert (len(alone), alone) == (3, whole)
    assert list(row["stages"]) == ["decode", "resize", "network", "write"]
    assert "| video, index |" in predict_speed.table({"rows": [row | {"input": "video", "write": "index"}]})
