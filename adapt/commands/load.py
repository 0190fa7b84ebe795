"""`load`: the network that a run hands back, as the user's own class."""

from urma.adapt.models.modules import load_network as load

__all__ = ["load"]
