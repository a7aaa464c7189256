"""The errors that a user can act on. The CLI prints them without a traceback."""


class SamebitsError(Exception):
    """The message names the value at fault and the cure."""


class VerificationError(SamebitsError):
    """A kernel's claims do not hold on this machine."""
