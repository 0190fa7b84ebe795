"""Cityscapes' classes, and the subsets that SYNTHIA and Cross-City use."""

# name: (label id, colour), in the order of the train ids
CLASSES = {
    "road": (7, (128, 64, 128)),
    "sidewalk": (8, (244, 35, 232)),
    "building": (11, (70, 70, 70)),
    "wall": (12, (102, 102, 156)),
    "fence": (13, (190, 153, 153)),
    "pole": (17, (153, 153, 153)),
    "traffic light": (19, (250, 170, 30)),
    "traffic sign": (20, (220, 220, 0)),
    "vegetation": (21, (107, 142, 35)),
    "terrain": (22, (152, 251, 152)),
    "sky": (23, (70, 130, 180)),
    "person": (24, (220, 20, 60)),
    "rider": (25, (255, 0, 0)),
    "car": (26, (0, 0, 142)),
    "truck": (27, (0, 0, 70)),
    "bus": (28, (0, 60, 100)),
    "train": (31, (0, 80, 100)),
    "motorcycle": (32, (0, 0, 230)),
    "bicycle": (33, (119, 11, 32)),
}
# What other class lists call them.
SYNONYMS = {
    "light": "traffic light",
    "trafficlight": "traffic light",
    "sign": "traffic sign",
    "trafficsign": "traffic sign",
    "pedestrian": "person",
    "motorbike": "motorcycle",
    "bike": "bicycle",
}
# Every colour of Cityscapes' pictures: the classes', and those of the ids that it does not score.
COLOURS = (
    *(colour for _, colour in CLASSES.values()),
    (0, 0, 0), (111, 74, 0), (81, 0, 81), (250, 170, 160), (230, 150, 140), (180, 165, 180),
    (150, 100, 100), (150, 120, 90), (0, 0, 90), (0, 0, 110),
)  # fmt: skip

_SYNTHIA = [name for name in CLASSES if name not in ("terrain", "truck", "train")]
CLASS_SETS = {
    "cityscapes-19": list(CLASSES),
    "synthia-16": _SYNTHIA,
    "cross-city-13": [name for name in _SYNTHIA if name not in ("wall", "fence", "pole")],
}

# By label format, the value that each class has in a label file, and the highest value that is in use.
IDS = {
    "cityscapes-ids": {name: value for name, (value, _) in CLASSES.items()},
    "cityscapes-train-ids": {name: value for value, name in enumerate(CLASSES)},
    "synthia-ids": dict(zip(_SYNTHIA, (3, 4, 2, 21, 5, 7, 15, 9, 6, 1, 10, 17, 8, 19, 12, 11), strict=True)),
}
LAST_IDS = {"cityscapes-ids": 34, "cityscapes-train-ids": 19, "synthia-ids": 22}  # 19 is often 'ignore'
