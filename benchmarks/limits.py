"""Sends a body past each limit to a real service, while another key keeps calling. Then it sends large audio.

It fails if a refusal takes more than 1 s or 200 MB, or if the other key waits more than 200 ms.
"""

import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import requests

from benchmarks.harness import measure_resident_megabytes
from sayso import Client
from sayso_serve.background import service
from sayso_serve.keys import generate_key
from testkit import SMOL, user_message
from testkit.audio_files import audio_bytes_part, encode_audio, encode_wav, generate_tones
from testkit.oversized import OVERSIZED, build_body
from testkit.processes import list_processes

MAX_SECONDS, MAX_MEGABYTES, MAX_BYSTANDER_SECONDS = 1, 200, 0.2
CASES = OVERSIZED | {
    "65 MiB": ("/v1/jobs", lambda: b" " * 65 * 2**20, "larger than"),
    "past the context": (
        "/v1/jobs",
        lambda: build_body(model="smol", messages="a " * 900_000, players="messages"),
        "context holds",
    ),
    "900,000 tokens": (
        "/v1/jobs",
        lambda: build_body(model="smol", messages="a " * 900_000, players="tokens"),
        "more than 2000",
    ),
}


def read_peaks(pid):
    """Each process's peak resident memory in MB, which is then reset. Linux only."""
    peaks = {}
    for process in list_processes(pid):
        status = Path(f"/proc/{process.pid}/status").read_text()
        peaks[process.pid] = int(status.split("VmHWM:")[1].split()[0]) / 1000 if "VmHWM:" in status else 0
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    return peaks


@contextmanager
def measure_load(pid, bystander):
    """Yields what then holds the block's seconds, the peak growth, and the bystander's slowest call."""
    read_peaks(pid)
    before, done, waits, load = read_peaks(pid), threading.Event(), [0], SimpleNamespace()

    def keep_calling():
        while not done.wait(0.01):
            started = time.perf_counter()
            bystander()
            waits.append(time.perf_counter() - started)

    (thread := threading.Thread(target=keep_calling)).start()
    started = time.perf_counter()
    try:
        yield load
    finally:
        load.seconds = time.perf_counter() - started
        done.set()
        thread.join()
    load.wait, load.growth = (
        max(waits),
        sum(peak - before.get(each, peak) for each, peak in read_peaks(pid).items()),
    )


def main():
    (secret, hashed), (other_secret, other_hashed) = generate_key(), generate_key()
    models = {"echo": {"kind": "mock_audio"}, "smol": {"kind": "transformers", "model": SMOL}}
    config, failed = {"keys": {"ann": hashed, "bob": other_hashed}, "models": models}, False
    with tempfile.TemporaryDirectory() as directory, service(config, Path(directory)) as (url, process):
        client, other = Client(url, secret), Client(url, other_secret)
        bystander = other.submit("Hi", model="echo").status
        for model in models:
            client.explain("Warm up", model=model, max_new_tokens=1)
        for name, (path, build, cause) in CASES.items():
            body = build()
            with measure_load(process.pid, bystander) as load:
                response = requests.post(url + path, body, headers={"Authorization": f"Bearer {secret}"})
            is_met = (
                load.seconds < MAX_SECONDS
                and load.growth < MAX_MEGABYTES
                and load.wait < MAX_BYSTANDER_SECONDS
            )
            failed |= not (is_met := is_met and response.status_code in (413, 422) and cause in response.text)
            figures = f"{load.seconds:5.2f} s  {load.growth:4.0f} MB  others {1000 * load.wait:4.0f} ms"
            print(f"{name:22} {response.status_code}  {figures}  {'' if is_met else 'FAILED'}", flush=True)

        signal = np.pad(generate_tones(300, 500, rate=192_000), (0, 598 * 192_000)).astype(np.float32)
        messages = user_message(audio_bytes_part(encode_audio(signal, 192_000, "flac", "flac")))
        with measure_load(process.pid, bystander) as load:
            client.explain(messages, model="echo")
        print(f"599 s of FLAC at 192 kHz: {load.seconds:.1f} s, {load.growth:.0f} MB")
        sizes = []
        for index in range(30):
            job = client.submit(
                user_message(
                    audio_bytes_part(encode_wav(generate_tones(300 + index, seconds=60, rate=48_000), 48_000))
                ),
                model="echo",
            )
            job.wait(progress=False)
            job.delete()
            if index % 10 == 9:
                time.sleep(4)
                sizes.append(f"{measure_resident_megabytes(process.pid):.0f}")
        print(f"After 10, 20 and 30 deleted jobs of 60 s of audio: {', '.join(sizes)} MB")
    sys.exit(failed)


if __name__ == "__main__":
    main()
