"""A few labelled frames, as labelling tools export them."""

from urma.data.annotations.reading import LabelledFrame, read_annotations

__all__ = ["LabelledFrame", "read_annotations"]
