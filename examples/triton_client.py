"""Segment one image with a model that urma export --triton wrote. It needs tritonclient[http] and Pillow.

python triton_client.py localhost:8000 street frame.jpg labels.png
"""

import json
import sys

import numpy as np
import tritonclient.http as triton
from PIL import Image, ImageOps

address, model, source, target = sys.argv[1:]
client = triton.InferenceServerClient(address)

# The config says what the model takes. The graph does the rest of the preprocessing.
about = {key: entry["string_value"] for key, entry in client.get_model_config(model)["parameters"].items()}
width, height = map(int, about["urma.size"].split("x"))
batch = int(about["urma.batch"]) if about.get("urma.batch", "").isdecimal() else 1

frame = ImageOps.exif_transpose(Image.open(source)).convert("RGB")
resized = np.asarray(frame.resize((width, height), Image.Resampling[about["urma.resize"].upper()]))
image = triton.InferInput("image", [batch, height, width, 3], "UINT8")
image.set_data_from_numpy(np.stack([resized] * batch))
labels = client.infer(model, [image], outputs=[triton.InferRequestedOutput("labels")]).as_numpy("labels")[0]

Image.fromarray(labels).resize(frame.size, Image.Resampling.NEAREST).save(target)
names = json.loads(about["urma.classes"])
print("Found:", ", ".join(names[index] for index in np.unique(labels)))
