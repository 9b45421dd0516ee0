# Needs the `audio` extra. Tested on tiny random weights only.
models:
  voxtral:
    kind: transformers
    model: mistralai/Voxtral-Mini-3B-2507
