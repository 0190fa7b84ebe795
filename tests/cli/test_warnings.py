import warnings

from support import tiny
from urma.data.images import read_frame

NOISY = """
import warnings


class Noisy(Tiny):
    def forward(self, image):
        with warnings.catch_warnings():  # as libraries do, after which Python would warn again
            pass
        warnings.warn(f"the width {image.shape[-1]} is\\n    odd")
        return F.upsample(super().forward(image), image.shape[-2:])
"""


def test_each_warning_of_a_users_network_is_shown_once(urma, cwd):
    model = tiny.write_model(cwd / "tiny")
    model.write_text(tiny.MODEL.replace(":Tiny", ":Noisy"))
    (cwd / "tiny/tiny_net.py").write_text(tiny.CODE + NOISY)
    tiny.write_city(cwd / "data", "town")
    for line in (
        f"adapt --model {model} --data data --city town --method urma --steps 2 --out run",
        "bench run --no-memory",
    ):
        result = urma(line)
        assert result.status == 0, result.err
        said = [line for line in result.err.splitlines() if line.startswith("Warning: tiny_net.py, line ")]
        assert [line.split()[-1] for line in said] == ["odd", "instead."]


def test_reading_a_frame_does_not_make_python_repeat_a_warning(tmp_path):
    frame = tiny.write_city(tmp_path, "town", 1, 0) / "images/train/000.png"
    read_frame(frame)
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        for _ in range(3):
            warnings.warn("from a network", stacklevel=1)
            read_frame(frame)
    assert len(shown) == 1
