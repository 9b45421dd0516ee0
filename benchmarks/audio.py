"""Audio jobs through HTTP, beside transformers one coalition at a time.

Whisper has its real weights. The decoder families have random ones: a 106M decoder behind an encoder as wide
and as deep as whisper-tiny's. Players are voiced runs, so neither side pays for alignment.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoProcessor, WhisperForConditionalGeneration, logging

from benchmarks.harness import describe_machine, start_fresh_service, time_job
from sayso import Request
from sayso.audio import decode_audio
from sayso.players import Game, decode_media
from sayso_serve.waveforms import convert_to_waveform
from testkit import WHISPER, pinned_part, reference, tiny_models, user_message
from testkit.audio_files import RATE, audio_bytes_part, encode_wav, synthesize_words
from testkit.audio_reference import AUDIO_FAMILIES, AudioReference

DECODER = tiny_models.SIZE | {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
DECODER |= {"num_attention_heads": 9, "num_key_value_heads": 3, "initializer_range": 0.04}
ENCODER = (384, 4, 6)
WORDS = {"answer_logprob": "we saw yellow lions", "tfidf_cosine": "your name is Mary"}


class DecoderBaseline(AudioReference):
    def get_encoder(self):
        return getattr(self.model.model, "audio_tower", None) or self.model.model.encoder

    def generate(self, prompt, limit):
        return reference.generate_greedily(self.model, self.inputs(prompt), limit)

    def score(self, prompt, answer):
        return sum(reference.compute_logprobs(self.model, self.inputs(prompt), answer))


class WhisperBaseline:
    def __init__(self, name):
        self.model, self.processor = (
            WhisperForConditionalGeneration.from_pretrained(name),
            AutoProcessor.from_pretrained(name),
        )
        self.processor.tokenizer.set_prefix_tokens(language="en", task="transcribe")
        self.opening = self.processor.tokenizer.prefix_tokens

    def get_encoder(self):
        return self.model.get_encoder()

    def extract_features(self, prompt):
        return self.processor(
            prompt.media[0].samples / 32768, sampling_rate=RATE, return_tensors="pt"
        ).input_features

    def generate(self, prompt, limit):
        ids = self.model.generate(
            self.extract_features(prompt), language="en", task="transcribe", max_new_tokens=limit
        )[0].tolist()
        return [*ids, self.processor.tokenizer.eos_token_id][:limit]

    def score(self, prompt, answer):
        logits = self.model(
            self.extract_features(prompt), decoder_input_ids=torch.tensor([self.opening + answer[:-1]])
        ).logits
        return logits[0, -len(answer) :].log_softmax(-1)[range(len(answer)), answer].sum().item()


@torch.no_grad()
def run_baseline(baseline, request, result, coalitions):
    """Seconds, those of them in the audio encoder, and how far its outputs are from the service's."""
    game, limit, marks = Game(request, result.players, decode_media(request)), request.max_new_tokens, []
    with (
        baseline.get_encoder().register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter())),
        baseline.get_encoder().register_forward_hook(lambda *_: marks.append(time.perf_counter())),
    ):
        started = time.perf_counter()
        if request.value.name == "answer_logprob":
            answer = baseline.generate(game.render([True] * game.size), limit)
            max_difference = max(
                abs(baseline.score(game.render(row.mask), answer) - row.value) for row in coalitions
            )
            agreement = f"values within {max_difference:.0e}"
        else:
            answers = [baseline.generate(game.render(row.mask), limit) for row in coalitions]
            texts = baseline.processor.tokenizer.batch_decode(answers, skip_special_tokens=True)
            same = sum(
                text.rstrip("\ufffd") == row.answer for text, row in zip(texts, coalitions, strict=True)
            )
            agreement = f"{same} of {len(texts)} answers equal"
        return time.perf_counter() - started, sum(marks), agreement


def measure_model(name, directory):
    is_whisper = name == "whisper"
    if not is_whisper:
        # Granite scales its attention only as configured. Unscaled, 30 random layers amplify rounding.
        scaled = {"attention_multiplier": 0.125} if name == "granite-speech" else {}
        tiny_models.save_checkpoint(name, directory, DECODER | scaled, ENCODER)
    model = WHISPER if is_whisper else str(directory)
    baseline = (WhisperBaseline if is_whisper else DecoderBaseline)(model)
    with start_fresh_service(model, language="en" if is_whisper else None) as (client, _):
        for value, words in WORDS.items():
            clip = audio_bytes_part(
                encode_wav(
                    convert_to_waveform(decode_audio(synthesize_words(words.split())[0]), RATE).numpy()
                )
            )
            messages = user_message(clip) if is_whisper else user_message(clip, pinned_part("What is said?"))
            request = {
                "messages": messages,
                "audio_players": "runs",
                "value": value,
                "budget": 16,
                "max_new_tokens": 16,
            }
            seconds, result, coalitions = time_job(client, request)
            baseline_seconds, encoding, agreement = run_baseline(
                baseline, Request(**request), result, coalitions
            )
            print(
                f"{name:15} {value:15} sayso {len(coalitions) / seconds:5.2f}  one at a time "
                f"{len(coalitions) / baseline_seconds:5.2f}  ratio {baseline_seconds / seconds:.2f}  "
                f"with only the encoder {baseline_seconds / encoding:.1f}  {agreement}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["whisper", *AUDIO_FAMILIES])
    logging.set_verbosity_error()
    print(f"float32, {describe_machine()}. Rates are coalitions per second.")
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as directory:
            measure_model(name, Path(directory) / name)


if __name__ == "__main__":
    main()
