"""Inference servers on loopback: real ones, and one that follows a script."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import batched
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from sayso_serve.background import find_free_port, wait_until_healthy


@contextmanager
def start_server(command, log):
    port = find_free_port()
    with (
        log.open("w") as file,
        subprocess.Popen(
            [*map(str, command), "--host", "127.0.0.1", "--port", str(port)], stdout=file, stderr=file
        ) as process,
    ):
        try:
            wait_until_healthy(f"http://127.0.0.1:{port}/health", process)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def write_gguf(name, path, half=False):
    """A SmolLM2 checkpoint for llama.cpp, in float32 or with its matrices in float16."""
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(name, dtype="float32"),
        AutoTokenizer.from_pretrained(name),
    )
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_token_types([kinds[i in tokenizer.added_tokens_decoder] for i in range(config.vocab_size)])
    writer.add_token_merges(Path(hf_hub_download(name, "merges.txt")).read_text().splitlines()[1:])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for own_name, weight in model.named_parameters():
        if "q_proj" in own_name or "k_proj" in own_name:
            # transformers rotates a head's two halves, and llama.cpp its neighbouring pairs.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        weight = weight.half() if half and weight.ndim == 2 else weight
        writer.add_tensor(names.get_name(own_name, try_suffixes=(".weight",)), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def build_completion(content, **message):
    return {
        "choices": [{"message": {"role": "assistant", "content": content, **message}}],
        "usage": {"prompt_tokens": 3, "completion_tokens": 2},
    }


class ScriptedServer(ThreadingHTTPServer):
    """`script(path, body, count)` gives a reply, or a status, a reply and headers. None echoes."""

    daemon_threads = True
    request_queue_size = 64
    seconds_per_byte = 0

    def __init__(self, script, owner=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.listing, self.lock = script, [{"id": "m", "owned_by": owner}], threading.Lock()
        self.calls, self.headers, self.open, self.most_open = [], [], 0, 0
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A failed job hangs up on its other calls, some of them half sent."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": self.server.listing})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.calls.append(body)
            count, server.open = len(server.calls), server.open + 1
            server.most_open = max(server.most_open, server.open)
        reply = server.script(self.path, body, count) or build_completion(
            str(body["messages"][-1]["content"])
        )
        with server.lock:
            server.open -= 1
        self._send(*reply if isinstance(reply, tuple) else (200, reply))

    def _send(self, status, reply, headers=None):
        self.server.headers.append(str(self.headers))
        with suppress(ConnectionError):  # the client gave up
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            content, delay = (
                json.dumps(reply).encode(),
                self.server.seconds_per_byte * (self.command == "POST"),
            )
            for piece in batched(content, 1, strict=True) if delay else [content]:
                self.wfile.write(bytes(piece))
                time.sleep(delay)

    def log_message(self, *_):
        pass
