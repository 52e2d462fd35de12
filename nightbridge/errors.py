"""The error that users are meant to read."""


class InputError(Exception):
    """Bad input. The message names the cause and the remedy; the command line prints it and exits 2."""
