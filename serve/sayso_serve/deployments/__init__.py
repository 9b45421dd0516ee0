"""The Ray Serve deployments: thin shells around code that knows nothing of Ray."""

import asyncio
from concurrent.futures import ThreadPoolExecutor


def enlarge_default_executor() -> None:
    """With asyncio's few threads, some long fits would hold up every heartbeat and every short job."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1000, "sayso"))
