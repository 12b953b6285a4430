"""The steps that use `Control`: every command, and every read."""

from contextlib import contextmanager, suppress

import redis

from dq_middleware import ConfigurationError, NotFoundError

from .model import end_of

_AWAY = ("delayed", "snoozing")


class Operator:
    """A part of `World`. A job is chosen by a number, which wraps around the jobs that there are."""

    def pause(self, kind, name, duration=None):
        self.control.pause(**{kind: name}, duration=duration)
        self.model.pauses[kind, name] = max(self.model.pauses.get((kind, name), 0), end_of(duration, self.dq.now))

    def resume(self, kind, name):
        self.model.pauses.pop((kind, name), None)
        self.control.resume(**{kind: name})

    def end_hold(self, key):
        self.model.blockers.pop(key, None)
        self.control.end_hold(key)

    def set_limit(self, key, most, duration=None):
        # A limit that would have no effect is refused, such as one on a key that a deploy has replaced.
        with suppress(ConfigurationError):
            self.control.set_limit(key, most, duration=duration)
            self.model.overrides.setdefault(key, []).append((most, end_of(duration, self.dq.now)))

    def clear_limit(self, key):
        self.control.clear_limit(key)
        self.model.overrides.pop(key, None)

    def unlock(self, key):
        self.control.unlock(key)
        self.model.unlock(key)

    def reset(self, key):
        self.control.reset(key)
        self.model.reset(key)

    def cancel(self, number):
        for job in _pick(self.model.pending() or self.model.jobs, number):
            self.model.cancel(job)
            self.control.cancel(job.id)

    def cancel_by_id(self, number, discard=False):
        for job in _pick(self._selected({}), number):
            self._cancelled([job], discard)
            self.control.waiting_cancel([job.id], discard=discard)

    def waiting_cancel(self, filters, discard=False):
        self._cancelled(self._selected(filters), discard)
        self.control.waiting_cancel(**filters, discard=discard)

    def waiting_move(self, filters, actor=None, queue=None):
        jobs = self._selected(filters)
        self.control.waiting_move(**filters, to_actor=actor, to_queue=queue)
        for job in jobs:
            self.model.move(job, actor, queue)

    def waiting_requeue(self, filters):
        jobs = self._selected(filters)
        self.control.waiting_requeue(**filters)
        ready, delayed = self.dq.in_broker()
        for job in jobs:
            job.place, job.is_diverted = None, True
            if job.id not in ready + delayed:
                assert job.may_be_cancelled, f"A requeued job is not in the broker: {job}"
                if job not in self._selected({}):
                    self.model.remove([job])

    def run_now(self, filters):
        for job in self._selected(filters):
            self.model.run_now(job, self.dq.now)
        self.control.run_now(**filters)
        left = [job for job in self.control.waiting_list(**filters, limit=1000).jobs if job.state in _AWAY]
        assert not left, f"Jobs are still away after run_now: {left}"

    def dead_retry(self, actor=None):
        letters = self._letters(actor)
        self.model.replay(letters, self.dq.now)
        self.follow_set_cancels()
        assert self.control.dead_retry(actor=actor).done == len(letters), "Not every dead letter was retried."

    def dead_delete(self, actor=None):
        letters = self._letters(actor)
        self.model.remove(letters)
        done = self.control.dead_delete(actor=actor, everything=actor is None).done
        assert done == len(letters), "Not every dead letter was deleted."
        return done

    def flush(self, queue):
        _, delayed = self.dq.in_broker()
        jobs = [job for job in self.model.jobs if job.queue == queue and job.end in (None, "failed")]
        self.model.remove([job for job in jobs if job not in self.model.running and job.id not in delayed])
        self.dq.flush(queue)

    def read(self, key, filters, number):
        control = self.control
        with self.unchanged():
            for read in (
                control.actors,
                control.workers,
                control.queues,
                control.activity,
                control.history,
                control.health,
            ):
                read()
            for read in (control.status, control.limits, control.controls, control.maxima, control.tenants):
                read(key)
            control.status(everything=True), next(control.watch()), control.controls(), control.is_in_use()
            control.dead_list(group=True), control.message_ids("0000"), control.waiting_of_tenant("ann")
            for action in control.actions(limit=1):
                assert control.action(action.id).command == action.command
            self._selected(filters)
            waiting = self._selected({})
            for job in [*_pick(self.model.jobs, number), *_pick(waiting, number)]:
                state = control.why(job.id).state
                with suppress(NotFoundError):
                    control.details(job.id)
                if job in waiting and not job.may_be_cancelled:
                    assert state == "waiting", f"A waiting job is explained as something else: {state}, {job}"
            if not self.model.running:
                assert sum(self.dq.gauges().waiting.values()) == control.status().waiting, "The gauges differ."
                indexed = {letter.message_id for letter in control.dead_list(limit=1000).letters}
                assert indexed == {job.id for job in self._letters()}, f"The dead letters differ: {indexed}"

    @contextmanager
    def unchanged(self):
        before = self._contents()
        yield
        assert self._contents() == before, "A read has changed Redis."

    def _contents(self):
        """Returns the server's count of writes, or else all that the embedded server holds."""
        with suppress(redis.ResponseError, KeyError):
            return self.client.info("persistence")["rdb_changes_since_last_save"]
        return {key: self.client.dump(key) for key in self.client.keys("*")}

    def _selected(self, filters):
        """Returns the waiting jobs that the filters select, and checks that selection against the model."""

        def listed(**filters):
            ids = {job.message_id for job in self.control.waiting_list(**filters, limit=1000).jobs}
            return [job for job in self.model.pending() if job.id in ids and job not in self.model.running]

        selected = listed(**filters)
        for job in listed() if filters else ():
            tenant = job.tenant if self.model.plans[job.actor].is_fair else None
            known = {"actor": job.actor, "queue": job.queue}
            # A diverted job keeps its old tenant and keys until a worker looks at it, and a cancelled one needs none.
            is_plain = not (job.is_diverted or job.may_be_cancelled)
            known |= {"tenant": tenant} if is_plain else {}
            fits = all(known[name] == value for name, value in filters.items() if name in known)
            if is_plain and "key" in filters:
                fits &= filters["key"] in self.model.keys(job) | self.model.keys(job, ("deduplicate", "debounce"))
            assert fits or job not in selected, f"A filter selects a job that does not match: {filters}, {job}"
            if fits and set(filters) <= set(known):
                assert job in selected, f"A filter misses a job: {filters}, {job}"
        return selected

    def _cancelled(self, jobs, discard):
        for job in jobs:
            self.model.cancel(job)
        if discard:
            self.model.remove(jobs)

    def _letters(self, actor=None):
        return [job for job in self.model.jobs if job.end == "failed" and actor in (None, job.actor)]


def _pick(jobs, number):
    return [jobs[number % len(jobs)]] if jobs else []
