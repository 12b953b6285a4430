"""The constants of the stored format, which never change. Scripts use them by the same names."""

FORMAT = 1


class Format:
    VERSION = FORMAT
    #: Keys go on with this after their namespace.
    PREFIX = f"v{FORMAT}:"


class Key:
    """Those that are stored under another name than they have here."""

    SCHEDULE = "agenda:"
    #: A channel.
    NOTIFICATIONS = "nudges"


class State:
    """Of a job in the waiting room. One that is out of its line is due, or running."""

    IN_LINE, SNOOZING, OUT_OF_LINE, CANCELLED = "w", "s", "g", "x"


class Mark:
    """What the waiting room remembers about a job besides its guards."""

    #: A pause, an outage or `max_stuck` has held the job up, so it waits for a lock or slot that would skip or fail it.
    PILED_UP = "p"
    #: A worker that had the job has died.
    REDELIVERED = "r"
    #: The guard that the job waits for is applied by hand inside its function.
    INSIDE_FUNCTION = "f"
