# For testing a client or a deployment. No weights are loaded.
models:
  mock: {kind: mock}
  echo: {kind: mock_audio}
