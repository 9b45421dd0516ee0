"""The KV cache: its tensors (`storage`), and its slot allocator with the prefix trie (`prefix_cache`)."""
