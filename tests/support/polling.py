import time


def wait_until(condition, seconds=30, explain=None):
    """Polls until `condition()` is true, and returns its value. `explain()` adds to the error at the deadline."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still not true after {seconds} s. {explain() if explain else ''}")
        time.sleep(0.02)
    return value
