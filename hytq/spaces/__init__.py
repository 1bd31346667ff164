"""Translation between a simulator's own observations and actions and the arrays that hytq works on.

An observation is a row of *columns*: a Box flattened, a discrete value as itself, and the parts of a Tuple or Dict side
by side. A *frame* is such a row as it is stored, in which parts that are bytes stay bytes. A *stored action* is its
index in `Spaces.actions`, or a row of numbers if the actions are continuous.
"""

from hytq.spaces.layout import column_names
from hytq.spaces.storing import space_from_json, space_to_json
from hytq.spaces.translation import Spaces, sample

__all__ = ["Spaces", "column_names", "sample", "space_from_json", "space_to_json"]
