"""Frames of videos, set down as image files, for what reads frames in any order."""

from pathlib import Path

from urma.data.images import write_image
from urma.data.video import describe_streams, read_video
from urma.errors import InputError
from urma.system.progress import log, track
from urma.system.scratch import temporary_folder

_PREFIX = "urma-stills-"


class FramePaths(list[Path]):
    """Frames' paths. Those taken from videos lie in a temporary folder, which lasts as long as this list."""

    _folder: Path | None = None

    def add_video(self, video: Path, rate: float) -> None:
        """Add `rate` frames for each second of each stream."""
        streams, faults = describe_streams(video), []
        if len(streams) > 1:
            log.info(f"{video} has {len(streams)} picture streams. Frames are taken from each.")
        for one in streams:
            try:
                frames = read_video(video, rate, one.stream)
                for timed in track(frames, f"Reading {video.name}", one.frames_at(rate)):
                    self._folder = self._folder or temporary_folder(self, _PREFIX)
                    write_image(path := self._folder / f"{len(self):06}.png", timed.frame)
                    self.append(path)
            except InputError as error:
                faults.append(error)
        if faults:
            raise faults[0]
