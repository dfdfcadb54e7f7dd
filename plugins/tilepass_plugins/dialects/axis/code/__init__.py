"""Writes a scheduled graph out as instructions, into a sink that builds them or only costs them.

Tile sizes are thus chosen by the very instructions, and the very bytes, that the kernel will use.
"""

from tilepass_plugins.dialects.axis.code.emitter import ROW, Box, Sink
from tilepass_plugins.dialects.axis.code.nest import Nest
from tilepass_plugins.dialects.axis.code.program import emit
from tilepass_plugins.dialects.axis.code.reductions import combiner, identity
from tilepass_plugins.dialects.axis.code.tiler import Tiler
from tilepass_plugins.dialects.axis.code.tiles import Tile

__all__ = [
    "ROW",
    "Box",
    "Nest",
    "Sink",
    "Tile",
    "Tiler",
    "combiner",
    "emit",
    "identity",
]
