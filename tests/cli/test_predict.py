import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

from support.graphs import random_frame, write_onnx
from support.streams import FRAMES, Stream, serving, transport_stream
from urma.data.video import read_video


@pytest.fixture(autouse=True)
def model_and_frame(cwd):
    write_onnx(cwd / "model.onnx")
    Image.fromarray(random_frame()).save("a.jpg")


def test_predict_needs_no_torch_and_says_what_the_indices_mean():
    code = "import sys; sys.modules.update(torch=None, onnx=None, av=None); from urma.cli import main; main()"
    command = [sys.executable, "-c", code, "predict", "model.onnx", "a.jpg", "--out", "out"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "0 red, 1 green, 2 blue" in result.stdout, result.stderr
    assert Path("out/a.png").is_file()


def test_the_status_says_whether_an_input_failed(urma):
    assert urma("predict model.onnx a.jpg --out out").status == 0
    Path("bad.jpg").touch()
    result = urma("predict model.onnx bad.jpg a.jpg --out out --write overlay")
    assert (result.status, Path("out/a_overlay.png").is_file()) == (1, True)
    assert "1 input failed" in result.error
    assert "Warning: bad.jpg is empty" in result.err


def test_it_says_its_speed_what_it_kept_and_where_the_results_are(urma):
    assert "frames a second" in urma("predict model.onnx a.jpg --out out").out
    assert "1 frame were there already" in urma("predict model.onnx a.jpg --out out").out
    Image.fromarray(random_frame(1)).save("a.jpg")
    assert f"are in {Path('out', Path.cwd().name)}\n" in urma("predict model.onnx a.jpg --out out").out


@pytest.mark.parametrize(
    "line",
    [
        "model.onnx rtps://me:hunter2@127.0.0.1/a --out out",
        "model.onnx me:hunter2@127.0.0.1/a --out out",
        "rtsp://me:hunter2@127.0.0.1/a model.onnx --out out",
        "model.onnx a.jpg --out rtsp://me:hunter2@127.0.0.1/a",
    ],
)
def test_a_mistyped_url_is_refused_and_not_shown(urma, line):
    result = urma(f"predict {line}")
    assert (result.status, "hunter2" in result.out + result.err) == (2, False)


def test_ctrl_c_ends_a_silent_stream_at_once_with_whole_files_and_no_password():
    with serving(Stream(transport_stream(FRAMES), then="stall")) as server:
        url = f"http://me:hunter2@{server.host}/hunter2?token=hunter2"
        code = "import av, sys; av.logging.restore_default_callback(); av.logging.set_libav_level(48)\n"
        # A shell starts a background job with Ctrl-C ignored, and its children inherit that.
        code += "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        code += "from urma.cli import main; sys.exit(main())"
        arguments = "predict", "model.onnx", url, "--out", "out", "--write", "index", "--write", "overlay"
        with subprocess.Popen(
            [sys.executable, "-c", code, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            while process.poll() is None and len(list(Path("out").glob("*/frame-*"))) < 5:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=30)[0]
    assert (process.returncode, "hunter2" in said, "Lost" in said) == (0, False, False), said
    assert f"of http://{server.host}." in said
    [video] = Path("out").glob("*.mp4")
    assert len(list(read_video(video))) == len(list(Path("out").glob("*/*.png"))) >= 5
    assert not list(Path("out").rglob(".*"))


@pytest.mark.parametrize("rest", ["a.jpg", "--out out", "a.jpg --out out --backend abacus"])
def test_usage_errors_exit_2(urma, rest):
    assert urma(f"predict model.onnx {rest}").status == 2


def predict_after(code):
    script = f"import os, resource, sys; from urma.cli import main\n{code}\nsys.exit(main())"
    command = [sys.executable, "-B", "-c", script, "predict", "model.onnx", "a.jpg", "--out", "out"]
    return subprocess.run(command, capture_output=True, text=True)


def signalled(number):
    return predict_after(
        f"sys.addaudithook(lambda event, _: event == 'os.rename' and os.kill(os.getpid(), {number}))"
    )


def test_a_killed_predict_leaves_no_work_file_for_good(urma):
    assert signalled(9).returncode == -9
    assert len(list(Path("out").glob(".*"))) == 1
    assert urma("predict model.onnx a.jpg --out out").status == 0
    assert list(Path("out").iterdir()) == [Path("out/a.png")]
    Path("out/a.png").unlink()
    assert "Error: Interrupted." in signalled(15).stderr
    assert not list(Path("out").glob(".*"))


def test_a_write_that_the_system_refuses_names_its_file():
    failed = predict_after("resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))")
    assert (failed.returncode, list(Path("out").iterdir())) == (1, [])
    assert "File too large: out/a.png" in failed.stderr
