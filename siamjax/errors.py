"""The errors that a user can mend. The command line prints them without a traceback."""


class InputError(ValueError):
    """A file, array, flag or setting is wrong; the message names it and the mend."""


class DivergedError(InputError):
    """Training produced a loss or weights that are not finite."""
