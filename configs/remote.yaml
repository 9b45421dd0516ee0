# Models behind OpenAI-compatible servers.
models:
  openai:
    kind: api
    model: gpt-6-luna
    extra_body: {temperature: null}  # reasoning models take no temperature
    api_key_env: OPENAI_API_KEY
  llama:
    kind: api
    model: local
    base_url: http://127.0.0.1:8080/v1  # llama.cpp, vLLM or SGLang: each also serves answer_logprob
  studio:
    kind: lmstudio
    model: qwen2.5-7b-instruct
    audio: transcript
encoder:  # gives them embedding_cosine
  model: sentence-transformers/all-MiniLM-L6-v2
