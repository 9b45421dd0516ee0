import asyncio

from sayso_serve.fairness import Caller, FairQueue, FairSemaphore, current_caller


def drain_queue(queue):
    return "".join(iter(lambda: queue.pop() if queue else None, None))


def create_queue(lines, turn=1):
    queue = FairQueue(turn)
    for (owner, job), items in lines.items():
        for item in items:
            queue.append(item, Caller(owner, job))
    return queue


def test_key_gains_nothing_by_having_more_jobs():
    lines = {("ann", "1"): "abc", ("ann", "2"): "def", ("bob", "3"): "XYZ"}
    assert drain_queue(create_queue(lines)) == "aXdYbZecf"
    assert drain_queue(create_queue(lines, turn=2)) == "abXYdeZcf"


def test_discarding_keeps_the_order():
    queue = create_queue({("ann", "1"): "aB", ("bob", "2"): "C", ("cy", "3"): "de"})
    queue.discard(str.isupper)
    assert (queue.peek(), drain_queue(queue)) == ("a", "ade")


def test_semaphore_is_fair_and_a_cancelled_waiter_holds_no_permit():
    async def main():
        turns, served = FairSemaphore(1), []

        async def work(owner):
            current_caller.set(Caller(owner))
            async with turns:
                served.append(owner)
                await asyncio.sleep(0)

        async with turns:
            tasks = [asyncio.create_task(work(owner)) for owner in "xyaaab"]
            await asyncio.sleep(0)
            tasks[0].cancel()
        tasks[1].cancel()  # which has just been given the place
        await asyncio.wait_for(asyncio.gather(*tasks[2:]), 10)
        return "".join(served)

    assert asyncio.run(main()) == "abaa"
