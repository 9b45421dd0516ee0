from hypothesis import given
from hypothesis import strategies as st

from sayso_serve.engine.kv_cache.prefix_cache import PrefixCache

requests = st.tuples(st.lists(st.integers(0, 2), max_size=6), st.integers(1, 3), st.integers(0, 1))


@given(st.lists(requests | st.none(), max_size=60), st.integers(9, 40))
def test_computed_slot_always_holds_the_prefix_that_it_is_handed_out_for(steps, capacity):
    cache, contents, live = PrefixCache(capacity), {}, []
    for step, request in enumerate(steps):
        if request is None:
            if live:
                cache.release(live.pop(0)[0])
            continue
        prefix, private, namespace = request
        slots = cache.acquire(prefix, len(prefix) + private, namespace)
        if slots is None:
            assert live
            continue
        expected = [(namespace, *prefix[: i + 1]) for i in range(len(prefix))] + [
            (step, "own", i) for i in range(private)
        ]
        for slot, content in zip(slots, expected, strict=True):
            assert 1 <= slot <= capacity
            if not cache.is_computed[slot]:
                contents[slot], cache.is_computed[slot] = content, True
        live.append((slots, expected))
        assert all([contents[slot] for slot in slots] == expected for slots, expected in live)


def test_least_recently_used_prefix_is_evicted_first():
    cache = PrefixCache(9)

    def use(prefix):
        slots = cache.acquire(prefix, len(prefix))
        hits = cache.is_computed[slots].sum()
        cache.is_computed[slots] = True
        cache.release(slots)
        return hits

    assert [use(p) for p in ([1] * 3, [2] * 3, [3] * 3, [1] * 3, [4] * 3, [1] * 3, [2] * 3)] == [
        0,
        0,
        0,
        3,
        0,
        3,
        0,
    ]
