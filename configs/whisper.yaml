# Which stretch of speech produced which word of the transcript. Takes one clip of up to 30 s.
models:
  whisper:
    kind: transformers
    model: openai/whisper-tiny
    language: en  # left out: the language of the whole clip
aligner:
  model: facebook/wav2vec2-base-960h  # English; name a CTC model of your language for another
