"""The errors that only the solver raises. `svmd_table.errors` has their base classes, and all the others."""

from svmd_table.errors import InvalidInput, LimitExceeded


class ModelFileError(InvalidInput):
    """The bytes are not a complete, consistent model file that this version can read."""


class TooManyClasses(LimitExceeded, InvalidInput):
    """There are more distinct labels than a classifier supports. It is a ValueError, as scikit-learn expects."""
