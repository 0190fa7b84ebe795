import base64
import shutil

import numpy as np
import pytest
from PIL import Image

from support import exports
from support.exports import CLASSES, TOOLS, picture, save, truth
from urma.data.annotations import read_annotations
from urma.errors import InputError

every_form = pytest.mark.parametrize("write", [exports.plain, exports.labelme_folders, *TOOLS])


@pytest.fixture
def frames(tmp_path):
    return exports.frames(tmp_path / "frames", range(4))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "export"


@every_form
@pytest.mark.parametrize("images", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_every_form_gives_the_same_labels_for_the_known_frames(out, frames, write, images, packed):
    write(out / "task 7", [1, 3], images)
    save(out / "__MACOSX/task 7/._frame 1.png", "litter")
    found = read_annotations(exports.zipped(out) if packed else out, CLASSES, frames)
    assert [(each.frame, each.known) for each in found] == [(frames[1],) * 2, (frames[3],) * 2]
    assert np.array_equal([each.labels() for each in found], [truth(1), truth(3)])


@every_form
def test_an_export_with_its_images_needs_no_known_frames(out, write):
    write(out, [2], True)
    (found,) = read_annotations(out, CLASSES, [])
    assert found.known is None and found.frame.is_relative_to(out)
    assert np.array_equal(found.labels(), truth(2))


@every_form
def test_a_label_with_no_frame_is_named_inside_the_users_zip(out, frames, write):
    write(out, [1, 3], False)
    with pytest.raises(InputError, match=r"frame.3.* has no frame") as caught:
        read_annotations(archive := exports.zipped(out), CLASSES, frames[:2])
    assert str(caught.value).startswith(f"{archive}/")


@every_form
@pytest.mark.parametrize(("width", "height"), [(30, 32), (96, 64)])
def test_a_label_of_another_size_is_refused(out, frames, write, width, height):
    write(out, [1], False)
    Image.open(frames[1]).resize((width, height)).save(frames[1])
    with pytest.raises(InputError, match=rf"export\.zip/.* is 48x32, but .*frame 1\.png is {width}x{height}"):
        read_annotations(exports.zipped(out), CLASSES, frames)


@every_form
def test_a_label_may_have_the_size_of_the_smaller_copy_that_it_was_drawn_on(out, frames, write):
    write(out, [1], True)
    save(frames[1], picture(1).repeat(2, 0).repeat(2, 1))
    (found,) = read_annotations(out, CLASSES, frames)
    assert found.known == frames[1]
    assert np.array_equal(np.array(Image.fromarray(found.labels()).resize((48, 32), 0)), truth(1))


def test_roboflows_mask_is_not_stretched_to_fit_its_own_picture(out, frames):
    exports.roboflow(out, [1], True)
    save(next(out.glob("*_mask.png")), np.ones((20, 20), np.uint8))
    with pytest.raises(InputError, match=r"_mask\.png is 20x20, but .*\.jpg is 48x32"):
        read_annotations(out, CLASSES, frames)


def test_labelmes_json_outranks_the_folder_that_was_made_from_it(out, frames):
    exports.labelme(out, [1], True)
    exports.labelme_folders(out, [1], True)
    save(out / "frame 1_json/label.png", np.ones((32, 48), np.uint8))
    (found,) = read_annotations(out, CLASSES, frames)
    assert np.array_equal(found.labels(), truth(1))


@pytest.mark.parametrize("write", TOOLS)
def test_a_class_that_the_model_lacks_is_named_with_its_file(out, frames, write):
    write(out, [1], False)
    classes = type(CLASSES)(("road", "sky", "cart"), CLASSES.colours, CLASSES.ids)
    with pytest.raises(InputError, match=r"frame.1.* has the class '[Cc]ar'.*Did you mean 'cart'"):
        read_annotations(out, classes, frames)


@pytest.mark.parametrize("name", ["frame 1_mask.png", "frame 1.png.png", "FRAME 1.PNG", "frames-frame 1.png"])
def test_a_mask_finds_its_frame_under_the_names_that_tools_give(out, frames, name):
    save(out / name, truth(1))
    assert [each.frame for each in read_annotations(out, CLASSES, frames)] == [frames[1]]


def test_masks_may_lie_among_the_frames(frames):
    save(frames[2].with_name("frame 2_mask.png"), truth(2))
    for known in frames, []:
        assert [each.frame for each in read_annotations(frames[0].parent, CLASSES, known)] == [frames[2]]


def test_frames_of_one_name_are_told_apart_by_folder_or_by_picture(tmp_path, out):
    frames = [save(tmp_path / time / "0.png", picture(3 * at)) for at, time in enumerate(("day", "night"))]
    mask = save(out / "masks/0.png", truth(3))
    with pytest.raises(InputError, match=r"could be the label of .*day.* and .*night"):
        read_annotations(out, CLASSES, frames)
    image = save(out / "images/0.jpg", picture(3))
    assert read_annotations(out, CLASSES, frames)[0].known == frames[1]
    assert read_annotations(out, CLASSES, frames[:1])[0].frame == image  # a namesake, and another scene
    image.unlink()
    mask.unlink()
    save(out / "night/0.png", truth(3))
    assert read_annotations(out, CLASSES, frames)[0].known == frames[1]


@pytest.mark.parametrize("write", [exports.plain, exports.cvat, exports.labelme, exports.coco])
def test_clips_with_the_same_names_keep_their_own_labels(tmp_path, out, write):
    frames = [exports.frames(tmp_path / f"clips/clip{clip}/images", [1])[0] for clip in range(3)]
    for clip in 2, 0:
        write(out / f"clip{clip}", [1], False)
    assert [each.known for each in read_annotations(out, CLASSES, frames)] == frames[::2]
    assert [each.known for each in read_annotations(out / "clip2", CLASSES, frames)] == frames[2:]


@pytest.mark.parametrize(
    ("frames", "labels"),
    [
        (["front/0", "rear/1"], ["rear/0"]),
        (["clip0/0"], ["clip1/0"]),
        (["front/0", "front/1"], ["front/1", "rear/0"]),
        (["front/0"], ["20240131-0"]),
    ],
)
def test_a_label_never_takes_a_namesake_from_another_folder(tmp_path, out, frames, labels):
    for name in labels:
        save(out / f"{name}.png", truth(0))
    with pytest.raises(InputError, match=rf"{labels[-1]}\.png has no frame"):
        read_annotations(out, CLASSES, [save(tmp_path / f"{name}.png", picture(0)) for name in frames])


def test_a_zip_beside_unpacked_labels_is_never_passed_over_unless_it_holds_them(out, frames):
    exports.plain(out / "job", [0], False)
    exports.zipped(out / "job")
    exports.plain(out / "job", [0], False)
    assert len(read_annotations(out, CLASSES, frames)) == 1
    exports.plain(out / "more", [1], False)
    exports.zipped(out / "more")
    with pytest.raises(InputError, match=r"more\.zip holds other files"):
        read_annotations(out, CLASSES, frames)


def test_roboflows_stretched_copy_labels_the_frame_and_its_flipped_copy_does_not(out, frames):
    exports.roboflow(out, [0], True)
    save(frames[0], picture(0).repeat(6, 0).repeat(6, 1))
    for path in out.glob("frame*"):
        Image.open(path).resize((96, 96), Image.Resampling.NEAREST).save(path, quality=98, subsampling=0)
        flipped = Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        flipped.save(path.with_name(path.name.replace("5e1f", "ffff")))
    stretched, flipped = read_annotations(out, CLASSES, frames)
    assert stretched.frame == frames[0] and np.array_equal(stretched.labels()[::6, ::6], truth(0))
    assert flipped.frame.parent == out and flipped.known == frames[0]
    assert np.array_equal(flipped.labels()[::3, ::2], truth(0)[:, ::-1])


def test_labelme_brings_the_picture_that_it_embeds(out, frames):
    shapes = [{"label": "car", "points": [[0, 0], [9, 0], [9, 9]]}]
    data = base64.b64encode(frames[2].read_bytes()).decode()
    save(out / "renamed.json", exports.labelme_document(shapes, imagePath="gone.png", imageData=data))
    assert read_annotations(out, CLASSES, [])[0].frame.read_bytes() == frames[2].read_bytes()


def test_a_mask_made_from_the_json_beside_it_is_not_taken_for_the_frame(out, frames):
    exports.labelme(out, [1], False)
    exports.plain(out, [1], False)
    assert [each.frame for each in read_annotations(out, CLASSES, frames)] == [frames[1]]


def test_frames_that_nobody_labelled_are_passed_over(out, frames):
    exports.cvat(out, [0, 1], False)
    save(out / "SegmentationClass/frame 0.png", np.zeros_like(picture(0)))
    assert [each.frame for each in read_annotations(out / "SegmentationClass", CLASSES, frames)] == [
        frames[1]
    ]
    (out / "SegmentationClass/frame 1.png").unlink()
    with pytest.raises(InputError, match=r"Every pixel .* is blank"):
        read_annotations(out, CLASSES, frames)


def test_rounds_of_labelling_add_up_unless_they_disagree(out, frames):
    exports.cvat(out / "first", [0, 1], False)
    exports.labelme(out / "second", [1, 2], False)
    assert sorted(each.frame for each in read_annotations(out, CLASSES, frames)) == frames[:3]
    shutil.copy(out / "first/SegmentationClass/frame 0.png", out / "first/SegmentationClass/frame 1.png")
    with pytest.raises(InputError, match=r"frame 1\.json and .*frame 1\.png label .* differently"):
        read_annotations(out, CLASSES, frames)


def test_an_export_in_picks_folder_outranks_the_drafts_and_finds_the_picked_images(out):
    images = exports.frames(out / "images", [0, 1])
    save(out / "picks.json", {"format": 1})
    save(out / "sheet-1.jpg", picture(0))
    exports.cvat(out / "drafts-1", [0, 1], False)
    exports.zipped(out / "drafts-1")
    with pytest.raises(InputError, match="own drafts"):
        read_annotations(out, CLASSES, [])
    exports.cvat(out / "job", [1], False)
    for given in exports.zipped(out / "job"), out:
        assert [each.frame for each in read_annotations(given, CLASSES, [])] == [images[1]]


@pytest.mark.parametrize("beside", ["images/frame 1.png", "default/Masks/frame 1_mask_0.png"])
def test_cvats_xml_is_refused_with_the_form_to_choose_but_passed_over_beside_masks(out, frames, beside):
    save(out / "annotations.xml", "<annotations/>")
    save(out / beside, picture(1))
    with pytest.raises(InputError, match=r"export\.zip/annotations\.xml is XML.*Segmentation mask 1\.1"):
        read_annotations(exports.zipped(out), CLASSES, frames)
    save(out / "Annotations/frame 1.xml", "<annotation/>")
    exports.cvat(out, [1], False)
    assert len(read_annotations(out, CLASSES, frames)) == 1


def test_what_holds_no_labels_is_refused(tmp_path, frames):
    for path, cause in (
        (frames[0].parent, "holds no labels"),
        (frames[0], "is no"),
        (tmp_path / "x", "does not"),
    ):
        with pytest.raises(InputError, match=cause):
            read_annotations(path, CLASSES, frames)
