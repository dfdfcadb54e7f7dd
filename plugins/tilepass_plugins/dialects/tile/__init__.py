"""The tile form: loops over tiles in on-chip memories, and the instructions on them."""

from tilepass_plugins.dialects.tile.instruction import *
from tilepass_plugins.dialects.tile.memory import *
