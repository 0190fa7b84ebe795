"""Follow the tutorial, whose commands include the README's, on the streets that urma demo left here."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

tutorial = (Path(__file__).parent.parent / "docs/tutorial.md").read_text("utf-8")
blocks = re.findall(r"^```(\w+)\n(.*?)^```$", tutorial, re.MULTILINE | re.DOTALL)

# What the reader has: a network with its weights and classes, and frames of Rome.
demo, home = tomllib.loads(Path("urma.toml").read_text()), Path("reader")
(home / "streets").mkdir(parents=True)
(home / "streets/rome").symlink_to(Path(demo["data"], demo["city"]).resolve())
(home / "frame.png").symlink_to(next((home / "streets/rome/images/test").iterdir()).resolve())
source = Path(demo["model"]).resolve()
(home / "network.py").write_text((source / "model/network.py").read_text())
(home / "network.safetensors").symlink_to(source / "source.safetensors")
(home / "classes.csv").symlink_to(source / "model/classes.csv")
(home / "urma.toml").write_text('steps = 20\nreference = "none"\nmemory = false\n')  # to be quick

for kind, text in blocks:
    if kind == "toml":
        (home / "model.toml").write_text(text)
    elif kind == "sh":
        subprocess.run(["bash", "-euxc", text], cwd=home, check=True)
    elif kind == "python":
        subprocess.run([sys.executable, "-c", text], cwd=home, check=True)
for result in ("runs/rome-1/bench/rome/report.html", "masks/frame.png"):
    assert (home / result).is_file(), f"the tutorial left no {result}"
