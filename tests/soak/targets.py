"""What a round needs of its target."""

import contextlib
import math


class Target:
    """`sequences` are the lists of events that must each be in order. `states` are each reader's current rows."""

    is_lake, is_exactly_once = False, True
    proxy = cutter = None

    def __init__(self, folder, source, servers, cleanup):
        self.folder, self.source = folder, source

    def troubled_until(self):
        """When a fault of any round last ended in servers that rounds share, or infinity while it lasts."""
        return -math.inf

    def at_rest(self):
        """Keeps other rounds' faults away."""
        return contextlib.nullcontext()

    def read(self):
        """Comes before each audit."""
