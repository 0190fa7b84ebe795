"""What a set of labels shows that one of them cannot. A sample is read once, and only if a label needs it."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from urma.data.binary_masks import PeerValues
from urma.data.classes import Classes
from urma.data.folders import is_image, spread
from urma.data.images import Size, read_view
from urma.data.label_files import read_stored, tally
from urma.data.labels import Decoded, Drawing
from urma.data.orientation import CLEAR, UPRIGHT, evidence_for_turning, upright_size
from urma.data.undrawn import Evidence, Look
from urma.errors import InputError

T = TypeVar("T")

SAMPLE = 48


class Member(Protocol):
    """What is asked of a `Pair`."""

    @property
    def label(self) -> Path: ...
    @property
    def drawn_on(self) -> Path: ...
    @property
    def form(self) -> str: ...
    @property
    def only_lines(self) -> bool | None: ...
    def offered(self, classes: Classes) -> frozenset[int]: ...
    def decode(self, classes: Classes, frame: Size, peers: PeerValues) -> Drawing: ...
    def labels(self, classes: Classes, frame: Size) -> Decoded: ...
    def possible_turn(self) -> tuple[int, bool]: ...


class Peers:
    """Labels of one form that came together."""

    def __init__(self, pairs: list[Member]) -> None:
        self.pairs = pairs
        self._known: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def values(self) -> list[frozenset[int]]:
        """Those that each mask stores."""

        def held(pair: Member) -> frozenset[int]:
            return frozenset(tally(np.atleast_3d(read_stored(pair.label).pixels)[..., 0]))

        return self._once("values", lambda: list(_each(held, [p for p in self.pairs if is_image(p.label)])))

    def evidence(self, classes: Classes) -> Evidence:
        """Of what the undrawn pixels stand for."""

        def look(pair: Member) -> Look:
            return Look.at(pair.decode(classes, upright_size(pair.drawn_on), self.values), classes)

        def gather() -> Evidence:
            first, lines = self.pairs[0], {pair.only_lines for pair in self.pairs} - {None}
            shared = all(pair.label == first.label for pair in self.pairs)
            return Evidence(
                where=first.label if shared else first.label.parent,
                form=first.form,
                looks=list(_each(look, self.pairs)),
                offered=frozenset().union(*(pair.offered(classes) for pair in self.pairs)),
                only_lines=lines == {True},
            )

        return self._once(("undrawn", classes), gather)

    def evidence_for_turning(self, classes: Classes, own: float) -> float:
        """That the labels of photos with an orientation were drawn on the stored pixels."""

        def weigh(pair: Member) -> float | None:
            seen = read_view(pair.drawn_on)
            return evidence_for_turning(
                seen, pair.labels(classes, Size.of(seen)).labels, pair.possible_turn()[0]
            )

        def gather() -> float:
            turns = _each(lambda pair: (pair, pair.possible_turn()[0]), self.pairs, len(self.pairs))
            tagged = [pair for pair, turn in turns if turn != UPRIGHT]
            found = np.clip([one for one in _each(weigh, tagged) if one is not None], -2 * CLEAR, 2 * CLEAR)
            return float(found.sum() / math.sqrt(max(1, len(found))))

        pooled = self._once(("turning", classes), gather)
        return own if abs(own) > 3 * CLEAR or abs(pooled) < CLEAR else pooled

    def _once(self, key: Hashable, find: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._known:
                self._known[key] = find()
            return cast(T, self._known[key])


def _each(read: Callable[[Member], T], pairs: Sequence[Member], most: int = SAMPLE) -> Iterator[T]:
    for pair in spread(pairs, most):
        with suppress(InputError):  # whoever reads that label hears of its fault
            yield read(pair)
