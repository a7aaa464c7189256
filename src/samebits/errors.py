"""The errors that a user can act on. The CLI prints them without a traceback."""


class SamebitsError(Exception):
    """The message names the value at fault and the cure."""


class CacheError(SamebitsError, OSError):
    """The cache cannot be read or written."""


class VerificationError(SamebitsError):
    """A kernel's claims do not hold on this machine."""
