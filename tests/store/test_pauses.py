import json

from .model import SECOND, rate


def test_max_wait_runs_out_after_a_pause_but_not_during_it(redis):
    rules = [rate("a", 1, 3600)._replace(max_wait=SECOND)]
    redis.admit(redis.arrival(), rules)
    pause = {"until": str(redis.now + 100 * SECOND)}
    redis.client.hset(f"{redis.connection.prefix}controls", "pause:a", json.dumps(pause))
    job = redis.arrival()
    verdicts = [redis.admit(job, rules).verdict]
    for _ in range(2):
        redis.now += 60 * SECOND
        (claim,) = redis.wake(1).claims
        verdicts.append(redis.admit(job._replace(claim=claim.token), rules).verdict)

    assert verdicts == ["wait", "wait", "expired"]
