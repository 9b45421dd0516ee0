# Needs the `audio` extra. Tested on tiny random weights only.
models:
  granite:
    kind: transformers
    model: ibm-granite/granite-speech-3.3-2b
