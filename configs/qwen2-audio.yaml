# Takes clips of up to 30 s. Tested on tiny random weights only.
models:
  qwen:
    kind: transformers
    model: Qwen/Qwen2-Audio-7B-Instruct
