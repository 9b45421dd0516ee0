import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon
from sklearn.feature_extraction.text import TfidfVectorizer

from sayso import Refused, Reply, values
from sayso.schema.request import ValueChoice

SENTENCES = st.lists(st.sampled_from(["the", "The", "cat", "7", "b", "sat."]), min_size=1, max_size=8).map(
    " ".join
)


def create_function(name, **options):
    return values.create_value_function(ValueChoice(name=name, **options))


def compare_answers(name, a, b):
    return create_function(name).score(Reply(a), Reply(b))


@given(SENTENCES, SENTENCES)
def test_tfidf_is_scikit_learns_fitted_on_the_two_answers(a, b):
    rows = TfidfVectorizer(token_pattern=r"\w+").fit_transform([a, b]).toarray()
    assert compare_answers("tfidf_cosine", a, b) == pytest.approx(rows[0] @ rows[1])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("B", "B", 1),
        ("7", "8", 0),
        ("Paris.", "paris", 1),
        ("", "", 1),
        ("", "Paris", 0),
        ("?", "!", 0),
        ("👍", "👎", 0),
    ],
)
def test_tfidf_of_short_answers(a, b, expected):
    assert compare_answers("tfidf_cosine", a, b) == pytest.approx(expected)


def test_tfidf_gives_chinese_near_matches_partial_credit():
    assert 0.5 < compare_answers("tfidf_cosine", "请把会议改到周五", "请把会议改到周四") < 1


@given(SENTENCES, SENTENCES)
def test_word_error_rate_is_the_edit_distance_over_the_answers_length(a, b):
    def distance(x, y):
        if not x or not y:
            return len(x) + len(y)
        if x[0] == y[0]:
            return distance(x[1:], y[1:])
        return 1 + min(distance(x[1:], y), distance(x, y[1:]), distance(x[1:], y[1:]))

    assert compare_answers("word_error_rate", a, b) == -distance(a.lower().split(), b.lower().split()) / len(
        b.split()
    )


def test_jsd_counts_the_rest_of_the_vocabulary_as_one_outcome():
    p, q = np.array([[0.5, 0.2, 0.3], [1, 1e-30, 0]]), np.array([[0.1, 0.1, 0.8], [1e-30, 1, 0]])
    found = create_function("answer_jsd").score(*(Reply(distributions=np.log(x[:, :2])) for x in (p, q)))
    assert found == pytest.approx(-(jensenshannon(p, q, base=2, axis=1) ** 2))


def test_label_margin_is_finite_when_a_probability_rounds_to_one():
    reply = Reply(
        alternatives={"no": np.array([-900.0]), "yes": np.array([0.0]), "maybe": np.array([-450.0, -450])}
    )
    margin = create_function("label_margin", labels=["no", "yes", "maybe"]).resolve_options(reply)
    assert margin.label == "yes"
    assert margin.score(reply, reply) == pytest.approx(900 - np.log(2))
    assert (
        create_function("label_margin", labels=["no", "yes"])
        .resolve_options(Reply("no", alternatives=reply.alternatives))
        .label
        == "no"
    )


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("tfidf", {}, "value: there is no 'tfidf'; choose from answer_logprob"),
        ("contrastive", {}, "value.foil: Field required"),
        ("tfidf_cosine", {"foil": "x"}, "value.foil: Extra"),
        ("label_margin", {"labels": ["a", "a"]}, "must differ"),
        ("label_margin", {"labels": ["a", "b"], "label": "c"}, "one of labels"),
    ],
)
def test_wrong_options_are_named(name, options, cause):
    with pytest.raises(Refused, match=cause):
        create_function(name, **options)
