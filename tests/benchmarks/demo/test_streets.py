import numpy as np

from urma.benchmarks.demo.streets import CLASSES, ROAD, SKY, SOURCE, TARGET, TREE, street, write_streets
from urma.data.classes import load_classes
from urma.data.datasets import find_city
from urma.data.images import Size, resize_labels

SIZE = Size(64, 32)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.png")}


def test_towns_are_in_the_plain_layout_and_the_target_has_no_training_labels(tmp_path):
    write_streets(tmp_path, train=3, test=2, size="50x33")
    assert load_classes(tmp_path / "classes.csv") == CLASSES
    source, target = find_city(tmp_path, SOURCE.name), find_city(tmp_path, TARGET.name)
    assert [len(source.labelled(split).pairs) for split in ("train", "test")] == [3, 2]
    assert len(target.frames("train")) == 3
    assert not (target.folder / "labels" / "train").exists()
    frame, truth = target.labelled("test").pairs[1].read(CLASSES)
    assert (frame.shape, truth.labels.shape) == ((33, 50, 3), (33, 50))


def test_a_seed_gives_the_same_files_and_no_street_appears_twice(tmp_path):
    first, again, other = (
        contents(write_streets(tmp_path / name, train=2, test=2, size=SIZE, seed=seed))
        for name, seed in (("first", 1), ("again", 1), ("other", 2))
    )
    assert first == again
    assert len({*first.values(), *other.values()}) == 2 * len(first) == 28


def test_a_seed_gives_the_same_street_at_another_size():
    small, large = (street(SOURCE, size, 0)[1] for size in (SIZE, Size(192, 96)))
    assert (small == resize_labels(large, SIZE)).mean() > 0.9


def test_labels_lie_on_the_things_that_they_name():
    frames, labels = map(np.array, zip(*(street(SOURCE, SIZE, seed) for seed in range(4)), strict=True))
    assert np.unique(labels).tolist() == list(CLASSES.ids)
    assert (frames[labels == SKY].argmax(1) == 2).mean() > 0.9
    assert (frames[labels == TREE].argmax(1) == 1).mean() > 0.75
    assert np.ptp(frames[labels == ROAD], axis=1).mean() < 20


def test_the_target_has_stripes_that_differ_from_frame_to_frame():
    def imbalances(town):
        frames = np.array([street(town, SIZE, seed)[0] for seed in range(6)], float)
        return (frames[:, :, ::2] - frames[:, :, 1::2]).mean((1, 2))

    assert abs(imbalances(SOURCE)).max() < 10
    assert imbalances(TARGET).std(0).min() > 30


def test_the_target_town_is_darker_and_redder():
    day, dusk = (
        np.mean([street(town, SIZE, n)[0] for n in range(3)], (0, 1, 2)) for town in (SOURCE, TARGET)
    )
    assert dusk.mean() < day.mean() - 10
    assert dusk[0] - dusk[2] > day[0] - day[2] + 15
