"""The scheduler alone, with no model."""

from hypothesis import given
from hypothesis import strategies as st

from sayso_serve.engine import DecodeTask, ModelInput
from sayso_serve.engine.batch import PassBudget, count_tokens
from sayso_serve.engine.scheduler import Scheduler

prompts = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=8)


@given(prompts, st.integers(1, 20), st.integers(1, 6), st.integers(16, 60), st.booleans())
def test_passes_fit_the_budget_and_attend_only_to_their_own_prefix(
    prompts, tokens, logits, slot_count, is_async
):
    scheduler, slot_contents, finished = Scheduler(slot_count, True, lambda _: 0, 1 + 2 * is_async), {}, []
    pending = []
    for task in (tasks := [DecodeTask(ModelInput(ids), 4) for ids in prompts]):
        scheduler.add_task(task)
    while scheduler.has_work:
        batch = scheduler.schedule(PassBudget(tokens, logits, 1))
        assert count_tokens(batch.spans) <= tokens * batch.step_count
        for sequence, span in batch.spans:
            ids = sequence.task.tokens + sequence.draft_token_ids
            ids += [position % 3 for position in range(len(ids), len(ids) + batch.step_count - 1)]
            prefixes = [ids[: position + 1] for position in range(span.end)]
            slot_contents.update(zip(span.slots[span.start :], prefixes[span.start :], strict=True))
            assert [slot_contents[slot] for slot in span.slots] == prefixes
        # Asynchronously, a pass is sampled only after the next one has been scheduled.
        pending += [batch] if batch.spans else []
        if len(pending) > (is_async and bool(batch.spans)):
            completed = pending.pop(0)
            for scheduled in completed.spans:
                for _ in range(completed.step_count if scheduled.logits_count else 0):
                    scheduled.sequence.task.append_token(len(scheduled.sequence.task.tokens) % 3, frozenset())
            finished += scheduler.update_from_output(completed.spans)
    assert sorted(map(id, finished)) == sorted(map(id, tasks))
    assert all(len(task.answer) == 4 for task in tasks)
