"""The constants of the stored format, which never change. Scripts use them by the same names."""

FORMAT = 1


class Format:
    VERSION = FORMAT
    #: This follows the namespace in a Redis key.
    PREFIX = f"v{FORMAT}:"


class Key:
    #: This follows the prefix in the waiting room's keys. The first release knows none of those keys.
    ROOM = "room:"
    #: A route that no worker of the first release serves. The waiting room's markers and schedule go under it.
    ANY_ROUTE = ".........."
    SCHEDULE = "agenda:" + ANY_ROUTE
    #: The id of a dummy job in the first release's waiting room, which stands for all the jobs in the current one.
    PLACEHOLDER = ".newer-jobs"
    #: The pub/sub channel that tells workers when jobs are due.
    NOTIFICATIONS = "nudges"
    #: The prefix of the pub/sub channel of a process whose callers wait for permits.
    CALLER_NOTIFICATIONS = "nudges:"
    #: Sent in place of a route in a notification, to ask workers to check in.
    NOTICE = "!"
    #: The names of two logs: operators' changes, and the cancellations that workers are asked to carry out.
    ACTIONS, CANCELS = "actions", "cancels"
    #: The name of the log that has each worker's latest report.
    WORKERS = "workers"
    #: This takes the place of a rate limit's letter in the name of its line for jobs that cost too much.
    OVERSIZE = "over"
    #: The most characters before a pattern's `*`. A long key keeps this many of its characters when it is hashed.
    LONGEST_PATTERN = 60


class Refusals:
    #: A job that has raised `RetryAfter` this many times in a row may be the problem itself.
    SUSPECT = 5


class Pending:
    #: A `Deduplicate` key without a ttl is free this many microseconds after its job was due, unless the waiting room
    #: has the job. The broker may have lost the message, and nothing else would tell.
    LOST_AFTER = 7 * 86400 * 10**6


class State:
    """The states of a job in the waiting room. A job that is `OUT_OF_LINE` is running."""

    IN_LINE, SNOOZING, OUT_OF_LINE, DELAYED, BEHIND_PREDECESSOR = "w", "s", "g", "d", "o"


class Mark:
    """What the waiting room remembers about a job besides its guards."""

    #: The job waits for a lock or slot that would skip or fail it. A pause, an outage or `max_stuck` has held it up, or
    #: it is a replayed dead letter, or it has `Debounce`.
    PILED_UP = "p"
    #: A worker that had the job has died.
    REDELIVERED = "r"
    #: The guard that the job waits for is applied by hand inside its function.
    INSIDE_FUNCTION = "f"
    #: The job has `FairShare`, `Priority` or `InOrder`.
    SCHEDULED = "j"
    #: The schedule has the time at which the job passes its `max_age`.
    EXPIRES = "e"
    CANCELLED = "x"
    #: A newer job with its `Debounce` key has taken its place.
    REPLACED = "n"
    #: The job's last run ended with `RetryAfter`.
    REFUSED = "q"
    #: The job is suspected of killing its worker, so no other job runs in its process.
    ALONE = "a"
