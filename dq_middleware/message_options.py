"""The options that this package writes into messages. Queued messages outlive a release, so these never change."""

#: When the message was sent, in microseconds. It sets the job's place in line.
SENT = "dq_sent"
#: The message is on a detour through the delay queue, and keeps `SENT`.
KEEPS_PLACE = "dq_keeps_place"
#: The `Deduplicate` key that the message owns, as it is stored.
UNIQUE_KEY = "dq_unique"
#: The id of the pending message that stands for this one.
DUPLICATE_OF = "duplicate_of"
#: The message's place in a `Debounce` burst.
TICKET = "dq_ticket"
