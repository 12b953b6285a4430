"""A search by key passes over other keys' cohorts by their stored text, in which Redis escapes some characters."""

import pytest

from dq_middleware.core.keys import stored_key
from dq_middleware.store.admin.directory import Directory
from dq_middleware.store.admin.finding import Finder, Selection

from .model import rate


@pytest.mark.parametrize("user", ["7", "a/b", 'say "hi"\\', "Zoë + 1"])
def test_jobs_in_another_line_are_found_among_many_keys(redis, user):
    def send(user):
        job = redis.arrival()
        redis.admit(job, [rate("api", 1, 600), rate(stored_key(f"user:{user}"), 9, 1)])
        return job.id

    sent = [send(each) for each in [*range(70, 800), user, user]]
    finder = Finder(Directory(redis.connection), Selection(key=stored_key(f"user:{user}")))

    assert (finder.count(), sorted(finder.ids())) == (2, sorted(sent[-2:]))
