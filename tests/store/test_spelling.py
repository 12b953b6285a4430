"""A key as format 1 spelt it becomes the key that the same job has today."""

import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dq_middleware.core.keys import arguments_key, key_maker, stored_key
from dq_middleware.store.migration.spelling import Spelling

from .model import seeded

TEMPLATES = ["{a}", "user:{a}", "{a}:{b}", "{a}{b}", "x-{a}-{b}.y", "{a} ({b})"]
VALUES = st.one_of(
    st.integers(-5, 500),
    st.text('a7:-. "()\\é', max_size=5),
    st.sampled_from([None, True, 1.5, "true", "1e5", [1, "a b"], {"k": "v"}]),
)


def as_json(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def format_1_key(template, values):
    def text(value):
        is_word = isinstance(value, str) and re.fullmatch(r"[\w.@-]+", value)
        return value if is_word and not re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?|true", value) else as_json(value)

    first, *others = re.split(r"\{\w\}", template)
    *texts, last = map(text, values[: len(others)])
    inner = (
        f"({each}){after}" if after[:1] in each else each + after for each, after in zip(texts, others, strict=False)
    )
    return stored_key(first + "".join(inner) + last + others[-1])


def job_with(**arguments):
    return SimpleNamespace(name="job", arguments=arguments, message=SimpleNamespace(options={}))


@seeded(max_examples=600)
@given(st.sampled_from(TEMPLATES), VALUES, VALUES)
def test_a_templates_key_gets_todays_spelling(template, a, b):
    today = key_maker(template, ["a", "b"])(job_with(a=a, b=b))

    assert today in Spelling([template], []).of(format_1_key(template, [a, b]))


@pytest.mark.parametrize(
    ("templates", "old", "new"),
    [
        (["t:{a}"], 't:"Acme Corp"', ["t:Acme Corp"]),
        (["t:{a}"], "t:plain", ["t:plain"]),
        (["t:{a}"], 'other:"7"', ['other:"7"', "other:7"]),
    ],
)
def test_only_a_key_that_fits_no_template_keeps_its_old_spelling_too(templates, old, new):
    assert Spelling(templates, []).of(stored_key(old)) == list(map(stored_key, new))


def test_a_default_key_of_deduplicate_is_hashed():
    arguments = {"to": "a b", "n": 7}

    assert Spelling([], ["job"]).of_unique_key(stored_key(f"job:{as_json(arguments)}")) == arguments_key(
        job_with(**arguments)
    )
