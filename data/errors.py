"""Refusals: errors whose message is meant for the user, and names a cause and a remedy."""


class Refusal(ValueError):
    """Something that the user asked for cannot be done. Shown without a traceback."""


class StoreError(Refusal):
    """A store or an input file is missing, malformed or damaged."""
