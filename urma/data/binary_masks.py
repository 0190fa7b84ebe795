"""Black and white masks, where 255 marks the object. In other labels it marks what to ignore."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from urma.data.classes import IGNORE, Classes
from urma.data.colours import solid_parts
from urma.data.label_files import tally
from urma.errors import InputError

# The values in each of the labels that came with this one. It is called only where they decide.
PeerValues = Callable[[], Sequence[Collection[int]]]

_WHITES = 255, 65535


def without_white(
    values: NDArray[np.integer], classes: Classes, peers: PeerValues, path: Path
) -> NDArray[np.integer]:
    """The ids that a black and white mask stands for. Any other label comes back as it is."""
    found = tally(values).keys()
    white, named = max(found), {*classes.ids, *classes.ignored_ids}
    if white not in _WHITES or white in named or 0 in classes.ignored_ids:
        return values
    greys = found - {0, white}
    if len(classes) != 2:
        if found == {0, IGNORE} and all(set(held) <= {0, IGNORE} for held in peers()):
            raise InputError(
                f"{path} and the labels beside it hold only 0 and 255, but there are {len(classes)} classes. "
                "Put a classes.csv beside them that names both values, with the name void for one to ignore."
            )
        return values
    if greys and (greys <= named or solid_parts((values > 0) & (values < white)).any()):
        return values  # no soft edge
    if not greys and any(IGNORE in held and named & {*held} - {0} and len(held) <= 3 for held in peers()):
        return values  # other labels have the second class's id, and 255 besides
    dark, bright = classes.ids[::-1] if classes.background == 1 else classes.ids
    return np.where(values > white // 2, bright, dark)
