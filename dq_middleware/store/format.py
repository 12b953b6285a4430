"""The constants of the stored format, which never change. Scripts use them by the same names."""

FORMAT = 1


class Format:
    VERSION = FORMAT
    #: Keys go on with this after their namespace.
    PREFIX = f"v{FORMAT}:"


class Key:
    #: The waiting room's keys go on with this after the prefix. The first release knows none of them.
    ROOM = "room:"
    #: A route that no worker of the first release serves. The waiting room's markers and schedule go under it.
    ANY_ROUTE = ".........."
    SCHEDULE = "agenda:" + ANY_ROUTE
    #: The id of a job in the first release's room that stands for all the jobs in this one.
    PLACEHOLDER = ".newer-jobs"
    #: A channel.
    NOTIFICATIONS = "nudges"
    #: The start of the channel of a process whose callers wait.
    CALLER_NOTIFICATIONS = "nudges:"
    #: In place of a route in a notification: workers are to check in.
    NOTICE = "!"
    #: The names of the logs of operators' changes, and of the cancels that workers are asked to carry out.
    ACTIONS, CANCELS = "actions", "cancels"
    #: The name of the log that has each worker's latest report.
    WORKERS = "workers"
    #: The most characters before a pattern's `*`. A long key is stored with that many of its own.
    LONGEST_PATTERN = 60


class State:
    """Of a job in the waiting room. One that is out of its line is running."""

    IN_LINE, SNOOZING, OUT_OF_LINE, DELAYED, BEHIND_PREDECESSOR = "w", "s", "g", "d", "o"


class Mark:
    """What the waiting room remembers about a job besides its guards."""

    #: A pause, an outage or `max_stuck` has held the job up, so it waits for a lock or slot that would skip or fail it.
    PILED_UP = "p"
    #: A worker that had the job has died.
    REDELIVERED = "r"
    #: The guard that the job waits for is applied by hand inside its function.
    INSIDE_FUNCTION = "f"
    #: The job has `FairShare`, `Priority` or `InOrder`.
    SCHEDULED = "j"
    #: The schedule has the time when it passes its `max_age`.
    EXPIRES = "e"
    CANCELLED = "x"
    #: The job is a suspect, and no other runs in its process.
    ALONE = "a"
