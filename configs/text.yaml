# One chat model on whatever this machine has: CUDA, Apple MPS or the CPU.
store: sqlite:///sayso.db
models:
  smol:
    kind: transformers
    model: HuggingFaceTB/SmolLM2-360M-Instruct
