"""Attention over the paged KV cache.

`paged.PagedAttentionContext` reads the cache in place with Triton, and can be captured in a CUDA graph.
`TorchAttentionContext` runs anywhere, through the `AttentionBackend`s in `torch_context.BACKENDS`.
"""

from sayso_serve.engine.attention.context import ATTENTION_NAME, AttentionContext
from sayso_serve.engine.attention.torch_context import TorchAttentionContext

__all__ = ["ATTENTION_NAME", "AttentionContext", "TorchAttentionContext"]
