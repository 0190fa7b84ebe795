"""Small scenes of road, sky and car, exported as each labelling tool exports them."""

import json
import shutil
from itertools import groupby

import numpy as np
from PIL import Image

from urma.data.classes import IGNORE, Classes

CLASSES = Classes(("road", "sky", "car"), ((128, 64, 128), (70, 130, 180), (0, 0, 142)), (0, 1, 2))
WIDTH, HEIGHT = 48, 32
LABELMAP = """# label:color_rgb:parts:actions
background:0,0,0::
Car:255,204,51::
road:52,209,183::
sky:250,50,83::
"""
CVAT_COLOURS = {0: (52, 209, 183), 1: (250, 50, 83), 2: (255, 204, 51)}


def boxes(number):
    """Each class's left, top, right and bottom, from the back to the front. A band is left blank."""
    return [(1, 0, 0, WIDTH, 10), (0, 0, 16, WIDTH, HEIGHT), (2, 2 + 9 * number, 12, 14 + 9 * number, 24)]


def truth(number):
    labels = np.full((HEIGHT, WIDTH), IGNORE, np.uint8)
    for index, left, top, right, bottom in boxes(number):
        labels[top:bottom, left:right] = index
    return labels


def recoded(labels, meaning):
    """With 0 or black where `meaning` has nothing."""
    table = np.zeros((256, *np.shape(meaning[0])), np.uint8)
    table[list(meaning)] = list(meaning.values())
    return table[labels]


def picture(number):
    grain = np.random.default_rng(number).integers(0, 6, (HEIGHT, WIDTH, 3), np.uint8)
    return recoded(truth(number), dict(enumerate(CLASSES.colours))) + grain


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path, quality=98, subsampling=0)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def frames(folder, numbers):
    return [save(folder / f"frame {number}.png", picture(number)) for number in numbers]


def zipped(folder):
    path = shutil.make_archive(folder, "zip", folder)
    shutil.rmtree(folder)
    return type(folder)(path)


def plain(folder, numbers, images):
    frames(folder / "images", numbers if images else [])
    for number in numbers:
        save(folder / ("masks" if images else "") / f"frame {number}.png", truth(number))


def cvat(folder, numbers, images):
    frames(folder / "JPEGImages", numbers if images else [])
    save(folder / "labelmap.txt", LABELMAP)
    save(folder / "ImageSets/Segmentation/default.txt", "".join(f"frame {number}\n" for number in numbers))
    for number in numbers:
        save(folder / f"SegmentationClass/frame {number}.png", recoded(truth(number), CVAT_COLOURS))
        save(folder / f"SegmentationObject/frame {number}.png", recoded(truth(number), {0: (128, 0, 0)}))


def labelme2voc(folder, numbers, images):
    save(folder / "class_names.txt", "_background_\ncar\nroad\nsky")
    for number in numbers:
        if images:
            save(folder / f"JPEGImages/frame {number}.jpg", picture(number))
        for kind in "Class", "Object":
            save(
                folder / f"Segmentation{kind}/frame {number}.png", recoded(truth(number), {0: 2, 1: 3, 2: 1})
            )
            save(folder / f"Segmentation{kind}Visualization/frame {number}.jpg", picture(number) // 2)


def roboflow(folder, numbers, images):
    save(folder / "_classes.csv", "Pixel Value, Class\n0, background\n1, car\n2, road\n3, sky")
    for number in numbers:
        stem = f"frame-{number}_png.rf.5e1f{number}"
        save(folder / f"{stem}_mask.png", recoded(truth(number), {0: 2, 1: 3, 2: 1}))
        if images:
            save(folder / f"{stem}.jpg", picture(number))


def cvat_cityscapes(folder, numbers, images):
    save(folder / "label_colors.txt", "0 0 0 background\n255 204 51 car\n52 209 183 road\n250 50 83 sky\n")
    for number in numbers:
        if images:
            save(folder / f"imgsFine/leftImg8bit/default/frame {number}_leftImg8bit.png", picture(number))
        stem, ids = f"gtFine/default/frame {number}_gtFine", recoded(truth(number), {0: 2, 1: 3, 2: 1})
        save(folder / f"{stem}_color.png", recoded(truth(number), CVAT_COLOURS))
        save(folder / f"{stem}_labelIds.png", ids)
        save(folder / f"{stem}_instanceIds.png", ids * 9)


def supervisely(folder, numbers, images):
    save(folder / "obj_class_to_machine_color.json", {"car": [1] * 3, "road": [2] * 3, "sky": [3] * 3})
    frames(folder / "ds0/img", numbers if images else [])
    for number in numbers:
        greys = recoded(truth(number), {0: [2] * 3, 1: [3] * 3, 2: [1] * 3})
        save(folder / f"ds0/masks_machine/frame {number}.png", greys)
        save(folder / f"ds0/masks_human/frame {number}.png", picture(number) // 2)
        save(folder / f"ds0/masks_instances/frame {number}/car_1.png", 255 * np.uint8(truth(number) == 2))


def studio_task(number, values):
    sides = {"original_width": WIDTH, "original_height": HEIGHT, "from_name": "tag"}
    return {
        "id": number + 1,
        "annotations": [{"result": [{**sides, "value": value} for value in values]}],
        "data": {"image": f"/data/upload/1/5c1d09a{number}-frame_{number}.png"},
    }


def label_studio(folder, numbers, images):
    def rectangle(index, x0, y0, x1, y1):
        x, y, width, height = 100 * np.array([x0, y0, x1 - x0, y1 - y0]) / (2 * [WIDTH, HEIGHT])
        return {"x": x, "y": y, "width": width, "height": height, "rectanglelabels": [CLASSES.names[index]]}

    frames(folder, numbers if images else [])
    save(folder / "project-1.json", [studio_task(n, [rectangle(*box) for box in boxes(n)]) for n in numbers])


def labelme_document(shapes, **more):
    return {"version": "5.4.1", "shapes": shapes, "imageHeight": HEIGHT, "imageWidth": WIDTH, **more}


def labelme(folder, numbers, images):
    frames(folder, numbers if images else [])
    for number in numbers:
        shapes = [
            {"label": CLASSES.names[index], "points": [[x0, y0], [x1 - 1, y1 - 1]], "shape_type": "rectangle"}
            for index, x0, y0, x1, y1 in boxes(number)
        ]
        document = labelme_document(shapes, imagePath=f"..\\shots\\frame {number}.png", imageData=None)
        save(folder / f"frame {number}.json", document)


def labelme_folders(folder, numbers, images):
    for number in numbers:
        home = folder / f"frame {number}_json"
        save(home / "label_names.txt", "_background_\ncar\nroad\nsky\n")
        save(home / "label.png", recoded(truth(number), {0: 2, 1: 3, 2: 1}))
        if images:
            save(home / "img.png", picture(number))
            save(home / "label_viz.png", picture(number) // 2)


def coco_document(segments):
    """`segments` has each frame's classes and segmentations, by its number."""
    entries = [(number, *segment) for number, each in segments.items() for segment in each]
    return {
        "categories": [{"id": 9 - at, "name": name} for at, name in enumerate((*CLASSES.names, "unused"))],
        "images": [
            {"id": n, "file_name": f"frame {n}.png", "width": WIDTH, "height": HEIGHT} for n in segments
        ],
        "annotations": [
            {"image_id": n, "category_id": 9 - at, "segmentation": shape} for n, at, shape in entries
        ],
    }


def outline(left, top, right, bottom):
    return [[left, top, right, top, right, bottom, left, bottom]]


def coco(folder, numbers, images, subset="default"):
    frames(folder / "images" / subset, numbers if images else [])
    segments = {number: [(index, outline(*box)) for index, *box in boxes(number)] for number in numbers}
    save(folder / f"annotations/instances_{subset}.json", coco_document(segments))


def coco_runs(folder, numbers, images):
    def runs(region):
        counts = [len(list(run)) for _, run in groupby(region.T.ravel())]
        return {"size": [HEIGHT, WIDTH], "counts": [0] * int(region[0, 0]) + counts}

    frames(folder, numbers if images else [])
    segments = {number: [(index, runs(truth(number) == index)) for index in range(3)] for number in numbers}
    save(folder / "_annotations.coco.json", coco_document(segments))


TOOLS = [cvat, labelme2voc, roboflow, labelme, coco, coco_runs, cvat_cityscapes, supervisely, label_studio]
