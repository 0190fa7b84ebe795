"""Tiny runs without the downloads that would slow them."""

from urma.adapt.settings import DINOV2, METHODS
from urma.cli import preflight


def drop_default_judge():
    """The methods that label without DINOv2 fetch it for the guard."""
    for name, settings in METHODS.items():
        if settings.guarding.judge == DINOV2:
            METHODS[name] = settings.changed({"judge": "none"})


def check_exports_in_process():
    """However many cores there are, so that a test can stand in for the check."""
    preflight.SPARE_CORES = 10**6


def skip_imagenet(monkeypatch):
    """A built-in student keeps its random backbone, and nothing is downloaded."""
    from urma.adapt.models import students  # which imports torch

    monkeypatch.setattr(students.hub, "fetch", lambda *_: None)
    monkeypatch.setattr(students, "read_weights", lambda _: {})
    monkeypatch.setattr(students, "load_weights", lambda *_: None)


def shrink_dinov2(monkeypatch, folder):
    """`dinov2-small` is the tiny DINOv2 in this folder."""
    from urma.adapt.models import dinov2

    monkeypatch.setitem(dinov2.SHAPES, "dinov2-small", dinov2.load_dinov2(folder).shape)
    monkeypatch.setattr(dinov2, "download", lambda *_: folder)
