import pickle

import pytest

from sayso import Refused, Request
from sayso.errors import SaysoError
from sayso.schema import parse
from sayso.values import check_choice


@pytest.mark.parametrize("field", [None, "budget", "a file: with a colon.json"])
def test_code_and_field_survive_pickling_and_text(field):
    error = Refused("cause: with a colon", field, "too_large")
    for copy in (pickle.loads(pickle.dumps(error)), Refused.restore(str(error), error.field, error.code)):
        assert (type(copy), vars(copy), str(copy)) == (Refused, vars(error), str(error))
        assert copy.field == field


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"budget": 1, "seed": -1}, "budget"),
        ({"a: b": 1}, "a: b"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages.0.content.0"),
        ({"value": {"name": "contrastive"}}, "value.foil"),
    ],
)
def test_refusal_names_its_field(fields, expected):
    with pytest.raises(SaysoError) as refusal:
        check_choice(parse(Request, {"messages": "Hi"} | fields).value)
    assert (refusal.value.code, refusal.value.field) == ("refused", expected)
