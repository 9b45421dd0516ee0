"""The reference for audio: each family's documented use, one prompt at a time."""

from transformers import AutoModelForMultimodalLM, AutoProcessor

from sayso import Request
from sayso.players import Game, decode_media
from testkit import reference

AUDIO_FAMILIES = ["granite-speech", "qwen2-audio", "voxtral"]


class AudioReference:
    def __init__(self, directory):
        self.model, self.processor = (
            AutoModelForMultimodalLM.from_pretrained(directory),
            AutoProcessor.from_pretrained(directory),
        )

    def inputs(self, prompt):
        (turn,), family = prompt.turns, self.model.config.model_type
        if family == "granite_speech":
            content = "".join(
                part if isinstance(part, str) else self.processor.audio_token for part in turn.parts
            )
        else:
            content = [
                {"type": "text", "text": part}
                if isinstance(part, str)
                else {"type": "audio", "base64": part.encode_base64_wav()}
                for part in turn.parts
            ]
        messages = [{"role": "user", "content": content}]
        if family == "voxtral":
            return self.processor.apply_chat_template(messages)
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        sounds = [(clip.samples / 32768).astype("float32") for clip in prompt.media]
        heard = {"audio": sounds, "sampling_rate": 16_000} if sounds else {}
        return self.processor(text=[text], **heard, add_special_tokens=False, return_tensors="pt")

    def check(self, fields, players, rows):
        """`rows` are (mask, value, answer). Clips must be at 16 kHz."""
        request = Request(**fields)
        game, limit = Game(request, players, decode_media(request)), request.max_new_tokens
        explained = reference.generate_greedily(
            self.model, self.inputs(game.render([True] * game.size)), limit
        )
        assert len(rows) == 2**game.size
        for mask, value, answer in rows:
            inputs = self.inputs(game.render(mask))
            if request.value.name == "answer_logprob":
                assert abs(value - sum(reference.compute_logprobs(self.model, inputs, explained))) <= 1e-3
            else:
                text = self.processor.tokenizer.decode(
                    reference.generate_greedily(self.model, inputs, limit), skip_special_tokens=True
                )
                assert answer == text.rstrip("\ufffd")
        assert len({(round(value, 3), answer) for _, value, answer in rows}) > 1
