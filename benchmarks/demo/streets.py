"""Generated street scenes with exact labels, for the demo and for tests. No real place is shown.

A scene is laid out in metres (x to the right, y up, z ahead) and painted from far to near through a
pinhole camera, once in colour and once in class indices.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from urma.data.classes import Classes, Colour
from urma.data.images import Frame, Labels, Size, SizeLike, parse_size, resize_labels, write_image
from urma.system.files import StrPath, write_bytes
from urma.system.progress import track

CLASSES = Classes(
    names=("road", "pavement", "building", "sky", "tree", "car", "person", "pole"),
    colours=(
        (128, 64, 128), (244, 35, 232), (70, 70, 70), (70, 130, 180),
        (107, 142, 35), (0, 0, 142), (220, 20, 60), (250, 170, 30),
    ),
    ids=tuple(range(8)),
)  # fmt: skip
ROAD, PAVEMENT, BUILDING, SKY, TREE, CAR, PERSON, POLE = CLASSES.ids

_OVERSAMPLING = 3  # odd, so that a label pixel is taken from the centre of its frame pixel
_GRAIN = np.array([0.05, 0.07, 0.05, 0.0, 0.22, 0.01, 0.03, 0.02])  # how rough each class's surface is
_PAINTS = (190, 35, 35), (35, 70, 160), (230, 230, 232), (40, 42, 48), (235, 185, 40), (30, 125, 130)
_CLOTHES = (215, 50, 60), (245, 150, 30), (50, 95, 200), (235, 225, 90), (160, 60, 160)
_SKINS = (240, 200, 170), (200, 150, 110), (125, 85, 60)
_DARK = (22, 22, 26)

Floats = NDArray[np.float64]
Point = tuple[float, float, float]


@dataclass(frozen=True)
class Town:
    """What a town is built of, and the light and the camera that it is seen with."""

    name: str
    walls: tuple[Colour, ...]
    leaves: tuple[Colour, ...]
    road: Colour
    pavement: Colour
    zenith: Colour
    horizon: Colour
    storeys: tuple[int, int]
    lit_windows: float  # share of the windows
    visibility: float  # metres
    light: tuple[float, float, float]  # gain on red, green and blue
    veil: Colour  # glare, added to every pixel
    noise: float  # of the sensor, in grey levels
    stripes: float  # the most that its odd and even columns stray, in grey levels


SOURCE = Town(
    name="brightwick",
    walls=((222, 205, 175), (200, 190, 180), (190, 135, 105), (170, 178, 188), (228, 190, 140)),
    leaves=((62, 125, 50), (88, 145, 55), (48, 105, 58)),
    road=(88, 90, 96),
    pavement=(176, 170, 162),
    zenith=(70, 135, 220),
    horizon=(200, 222, 242),
    storeys=(2, 4),
    lit_windows=0.0,
    visibility=350,
    light=(1.0, 1.0, 1.0),
    veil=(0, 0, 0),
    noise=1.5,
    stripes=0.0,
)
TARGET = Town(
    name="duskmere",
    walls=((185, 125, 100), (205, 170, 140), (165, 150, 150), (200, 150, 115), (215, 200, 180)),
    leaves=((85, 125, 48), (112, 138, 50), (66, 110, 55)),
    road=(84, 86, 96),
    pavement=(168, 160, 156),
    zenith=(85, 125, 215),
    horizon=(240, 215, 215),
    storeys=(2, 5),
    lit_windows=0.2,
    visibility=170,
    light=(0.78, 0.62, 0.56),
    veil=(26, 16, 18),
    noise=3.0,
    stripes=70.0,
)


def write_streets(
    data: StrPath, *, train: int = 96, test: int = 24, size: SizeLike = (192, 96), seed: int = 0
) -> Path:
    """Write classes.csv and both towns in the plain layout. The target gets no training labels."""
    data, size = Path(data), parse_size(size)
    rows = zip(CLASSES.ids, CLASSES.names, CLASSES.colours, strict=True)
    lines = ["id,name,red,green,blue", *(f"{i},{name},{r},{g},{b}" for i, name, (r, g, b) in rows)]
    write_bytes(data / "classes.csv", "".join(f"{line}\n" for line in lines).encode())
    splits = (
        (SOURCE, "train", train),
        (SOURCE, "test", test),
        (TARGET, "train", train),
        (TARGET, "test", test),
    )
    for stream, (town, split, count) in enumerate(splits):
        for index in track(range(count), f"Generating {town.name}, {split}"):
            frame, labels = street(town, size, (seed, stream, index))
            write_image(data / town.name / "images" / split / f"{index:04}.png", frame)
            if town is SOURCE or split == "test":
                write_image(data / town.name / "labels" / split / f"{index:04}.png", labels)
    return data


def street(town: Town, size: Size, seed: int | Sequence[int]) -> tuple[Frame, Labels]:
    """One frame of the town and its labels. A seed gives the same street at every size."""
    layout, texture = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
    scene = _Scene(town, Size(size.width * _OVERSAMPLING, size.height * _OVERSAMPLING), layout, texture)
    for side in (-1, 1):
        _terrace(scene, side)
    for z, paint in sorted(_furniture(scene), key=lambda item: -item[0]):
        paint(z)
    labels = resize_labels(np.array(scene.labels), size)
    pixels = np.asarray(scene.picture.reduce(_OVERSAMPLING), float)
    roughness = _noise(texture, size, 128, 64) + 0.6 * _noise(texture, size, 40, 20)
    pixels *= 1 + (_GRAIN[labels] * roughness)[..., None]
    pixels = pixels * town.light * layout.uniform(0.92, 1.08) + town.veil
    pixels += texture.normal(0, town.noise, pixels.shape) + _stripes(texture, size, town.stripes)
    return pixels.clip(0, 255).astype(np.uint8), labels


def _stripes(rng: np.random.Generator, size: Size, most: float) -> Floats:
    """A sensor's odd and even columns out of balance, by another amount in each frame and each channel.

    So no one set of BatchNorm statistics fits all frames, and only training can learn to see past it.
    """
    return np.outer((-1.0) ** np.arange(size.width), rng.uniform(-most, most, 3))


def _noise(rng: np.random.Generator, size: Size, columns: int, rows: int) -> Floats:
    coarse = Image.fromarray(rng.standard_normal((rows, columns), np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC), float)


def _mix(colour: ArrayLike, other: ArrayLike, share: ArrayLike) -> Floats:
    return np.add(colour, np.subtract(other, colour, dtype=float) * share)


class _Scene:
    """A camera over an empty street, and the two canvases that things are painted on."""

    def __init__(self, town: Town, size: Size, rng: np.random.Generator, texture: np.random.Generator):
        self.town, self.rng = town, rng
        self.kerb = rng.uniform(3.8, 5.2)  # from the centre line
        self.wall = self.kerb + rng.uniform(2.8, 4.0)
        self.eye = rng.uniform(-1.8, 1.8), rng.uniform(1.8, 2.3)
        self.focal = 1.25 * size.height
        self.centre = size.width * rng.uniform(0.38, 0.62), size.height * rng.uniform(0.46, 0.56)
        horizon = int(self.centre[1]) + 1
        ground, surface = self._ground(size, horizon)
        pixels = np.concatenate([self._sky(Size(size.width, horizon), texture), ground])
        labels = np.concatenate([np.full((horizon, size.width), SKY), surface])
        self.picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        self.labels = Image.fromarray(labels.astype(np.uint8))
        self._brush, self._pen = ImageDraw.Draw(self.picture, "RGBA"), ImageDraw.Draw(self.labels)

    def _sky(self, size: Size, texture: np.random.Generator) -> Floats:
        height = np.linspace(1, 0, size.height)[:, None, None]
        clouds = _noise(texture, size, 7, 6) + 0.35 * _noise(texture, size, 22, 16)
        sky = _mix(self.town.horizon, self.town.zenith, height**0.7)
        return _mix(sky, (250, 248, 248), (0.5 * clouds - 0.1).clip(0, 0.85)[..., None])

    def _ground(self, size: Size, horizon: int) -> tuple[Floats, NDArray[np.int64]]:
        z = self.focal * self.eye[1] / (np.arange(horizon, size.height)[:, None] + 0.5 - self.centre[1])
        x = self.eye[0] + (np.arange(size.width) + 0.5 - self.centre[0]) * z / self.focal
        out, along = abs(x) - self.kerb, z + self.rng.uniform(0, 6)
        paved = out > 0
        pixels = np.where(paved[..., None], self.town.pavement, self.town.road).astype(float)
        pixels[paved & ((out % 0.9 < 0.05) | (along % 1.2 < 0.07))] *= 0.85
        pixels[paved & (out < 0.2)] *= 1.18
        pixels[~paved & (out > -0.12)] *= 0.6
        crossing = (abs(z - self.rng.uniform(6, 40)) < 1.4) & (x % 1.1 < 0.55) & (out < -0.5)
        pixels[crossing | ((abs(x) < 0.08) & (along % 5 < 2.4))] = 222, 222, 215
        return self._hazy(pixels, z[..., None]), np.where(paved, PAVEMENT, ROAD)

    def _hazy(self, colour: ArrayLike, z: float | Floats) -> Floats:
        return _mix(self.town.horizon, colour, np.exp(-z / self.town.visibility))

    def _project(self, points: Sequence[Point]) -> list[tuple[float, float]]:
        (u, v), (right, up) = self.centre, self.eye
        return [(u + self.focal * (x - right) / z, v - self.focal * (y - up) / z) for x, y, z in points]

    def face(self, label: int, colour: ArrayLike, points: Sequence[Point]) -> None:
        outline = self._project(points)
        fill = self._hazy(colour, points[0][2]).clip(0, 255).astype(int)
        self._brush.polygon(outline, tuple(fill.tolist()))
        self._pen.polygon(outline, label)

    def front(self, label: int, colour: ArrayLike, x: float, half: float, low: float, high: float, z: float,
              taper: float = 0) -> None:  # fmt: skip
        """An upright panel that faces the camera, `taper` narrower on each side at the top."""
        top = half - taper
        self.face(
            label, colour, [(x - half, low, z), (x + half, low, z), (x + top, high, z), (x - top, high, z)]
        )

    def flank(self, label: int, colour: ArrayLike, x: float, low: float, high: float, near: float,
              far: float) -> None:  # fmt: skip
        """An upright panel that runs along the street."""
        self.face(label, colour, [(x, low, near), (x, low, far), (x, high, far), (x, high, near)])

    def disc(self, label: int, colour: ArrayLike, x: float, y: float, z: float, radius: float) -> None:
        turns = np.linspace(0, 2 * np.pi, 14, endpoint=False)
        self.face(label, colour, [(x + radius * np.cos(t), y + radius * np.sin(t), z) for t in turns])

    def shadow(self, x: float, half: float, near: float, far: float) -> None:
        corners = [(x - half, 0, near), (x + half, 0, near), (x + half, 0, far), (x - half, 0, far)]
        self._brush.polygon(self._project(corners), (0, 0, 10, 95))

    def pick(self, colours: Sequence[Colour]) -> Floats:
        return np.multiply(colours[int(self.rng.integers(len(colours)))], self.rng.uniform(0.88, 1.08))


def _furniture(scene: _Scene) -> list[tuple[float, partial[None]]]:
    """What stands in the street: each thing's distance, and how to paint it there."""
    rng, things = scene.rng, []
    for side in (-1, 1):
        for z in np.arange(rng.uniform(8, 18), 70, rng.uniform(11, 20)):
            things.append((z, partial(_tree, scene, side * (scene.kerb + 1.3))))
        for z in np.arange(rng.uniform(6, 11), 25, 17):
            things.append((z, partial(_lamp, scene, side * (scene.kerb + 0.35))))
        for z in rng.uniform(4.5, 11, rng.integers(1, 4)):
            things.append(
                (z, partial(_person, scene, side * rng.uniform(scene.kerb + 0.4, scene.wall - 0.9)))
            )
        for z in rng.uniform(5.5, 16) + np.cumsum([0, *rng.uniform(7, 18, rng.integers(0, 3))]):
            things.append((z, partial(_car, scene, side * rng.uniform(1.4, scene.kerb - 1.1))))
    return things


def _terrace(scene: _Scene, side: int) -> None:
    rng, far = scene.rng, 130.0
    while far > 2:
        near = max(1.5, far - rng.uniform(7, 12) - far / 10)
        if far < 14 or rng.random() > 0.12:
            _house(scene, side, near, far)
        far = near


def _house(scene: _Scene, side: int, near: float, far: float) -> None:
    rng, town = scene.rng, scene.town
    x, storeys = side * (scene.wall + rng.uniform(0, 0.5)), rng.integers(*town.storeys, endpoint=True)
    top, wall = 3.0 * storeys + 0.6, scene.pick(town.walls)
    facade = wall * (1.0 if side < 0 else 0.8)
    scene.front(BUILDING, wall * 0.68, x + side * 15, 15, 0, top, near)
    scene.flank(BUILDING, facade, x, 0, top, near, far)
    for low, high, shade in ((0, 0.45, 0.7), (2.9, 3.1, 1.12), (top - 0.4, top, 0.6)):
        scene.flank(BUILDING, facade * shade, x, low, high, near, far)
    if near > 70:
        return
    for z in np.arange(near + 0.8, far - 1.6, 2.4):
        for storey in range(storeys):
            low, high = (3.0 * storey + 0.9, 3.0 * storey + 2.5) if storey else (0.5, 2.5)
            glass = (255, 250, 170) if rng.random() < town.lit_windows else scene.pick([(58, 76, 98)])
            scene.flank(BUILDING, facade * 1.18, x, low - 0.12, high + 0.12, z - 0.12, z + 1.32)
            scene.flank(BUILDING, glass, x, low, high, z, z + 1.2)


def _tree(scene: _Scene, x: float, z: float) -> None:
    rng, leaves = scene.rng, scene.pick(scene.town.leaves)
    crown, radius = rng.uniform(4.0, 5.2), rng.uniform(1.2, 1.8)
    scene.shadow(x, 1.1, z - 0.6, z + 0.9)
    scene.front(TREE, (84, 62, 44), x, 0.2, 0, crown, z, taper=0.07)
    scene.disc(TREE, leaves * 0.6, x, crown, z, radius)
    for dx, dy in rng.uniform(-0.8, 0.8, (26, 2)) * radius:
        sunlit = 0.92 + 0.25 * (dy - 0.5 * dx) / radius + rng.uniform(-0.1, 0.1)
        scene.disc(TREE, leaves * sunlit, x + dx, crown + dy, z, radius * rng.uniform(0.22, 0.42))


def _lamp(scene: _Scene, x: float, z: float) -> None:
    iron, arm = (48, 54, 60), x - np.sign(x) * 0.5
    scene.front(POLE, iron, x, 0.3, 0, 5.2, z, taper=0.06)
    scene.front(POLE, iron, arm, 0.7, 5.1, 5.5, z)
    scene.front(POLE, (255, 245, 205), 2 * arm - x, 0.2, 4.92, 5.1, z)


def _person(scene: _Scene, x: float, z: float) -> None:
    tall, stride = scene.rng.uniform(1.7, 2.0), scene.rng.uniform(0.1, 0.17)
    coat, trousers = scene.pick(_CLOTHES), scene.pick([(40, 48, 80), (60, 52, 48)])
    scene.shadow(x, 0.35, z - 0.15, z + 0.3)
    for side in (-1, 1):
        scene.front(PERSON, trousers, x + side * stride, 0.1, 0, 0.5 * tall, z)
        scene.front(PERSON, coat * 0.8, x + side * 0.28, 0.07, 0.46 * tall, 0.8 * tall, z)
    scene.front(PERSON, coat, x, 0.26, 0.45 * tall, 0.84 * tall, z, taper=0.02)
    scene.disc(PERSON, (52, 38, 30), x, 0.935 * tall, z, 0.15)
    scene.disc(PERSON, scene.pick(_SKINS), x, 0.9 * tall, z, 0.125)


def _car(scene: _Scene, x: float, z: float) -> None:
    paint, roof, glass = scene.pick(_PAINTS), scene.rng.uniform(1.4, 1.7), (52, 68, 86)
    inward = np.sign(scene.eye[0] - x)  # the side that the camera sees
    scene.shadow(x, 1.05, z - 0.2, z + 4.1)
    for side in (-1, 1):
        for axle in (3.2, 0.4):
            scene.front(CAR, _DARK, x + side * 0.74, 0.16, 0, 0.6, z + axle)
    scene.flank(CAR, paint * 0.72, x + inward * 0.9, 0.28, 0.95, z, z + 4)
    scene.face(
        CAR, paint * 1.1, [(x + dx, 0.95, z + dz) for dx, dz in ((-0.9, 0), (0.9, 0), (0.9, 4), (-0.9, 4))]
    )
    sill, eave = x + inward * 0.86, x + inward * 0.66
    scene.face(
        CAR, glass, [(sill, 0.95, z + 0.3), (sill, 0.95, z + 3), (eave, roof, z + 2.4), (eave, roof, z + 0.3)]
    )
    lid = (-0.66, 0.3), (0.66, 0.3), (0.66, 2.4), (-0.66, 2.4)
    scene.face(CAR, paint * 1.15, [(x + dx, roof, z + dz) for dx, dz in lid])
    scene.front(CAR, paint, x, 0.86, 0.95, roof, z + 0.3, taper=0.2)
    scene.front(CAR, glass, x, 0.74, 1.02, roof - 0.08, z + 0.3, taper=0.16)
    scene.front(CAR, paint * 0.92, x, 0.9, 0.28, 0.95, z)
    scene.front(CAR, (45, 45, 50), x, 0.9, 0.24, 0.42, z)
    scene.front(CAR, (230, 228, 205), x, 0.24, 0.5, 0.63, z)
    for side in (-1, 1):
        scene.front(CAR, (235, 40, 30) if x > 0 else (255, 250, 220), x + side * 0.68, 0.17, 0.68, 0.84, z)
