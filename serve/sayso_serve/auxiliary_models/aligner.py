"""Spoken words with their times, by CTC forced alignment."""

import unicodedata
from itertools import groupby, pairwise

import torch
from torch import Tensor
from torchaudio.functional import forced_align, merge_tokens
from transformers import AutoModelForCTC, AutoProcessor

from sayso.audio import Clip
from sayso.errors import Refused
from sayso.players import Segment
from sayso.splitting import split
from sayso_serve.checkpoints import check_complete
from sayso_serve.waveforms import convert_to_waveform

#: A long clip is encoded in chunks of this many seconds, each with some context on both sides.
CHUNK_SECONDS, OVERLAP_SECONDS = 20, 2
#: A word reaches to the middle of the gap beside it, but no further than this many seconds.
MAX_MARGIN_SECONDS = 0.4
#: What a wildcard pays for each frame, so that it leaves the silence and its neighbours' letters alone.
WILDCARD_COST = 0.5


class Model:
    def __init__(self, source: str, device: torch.device) -> None:
        self._processor = AutoProcessor.from_pretrained(source, trust_remote_code=False)
        self._model, report = AutoModelForCTC.from_pretrained(
            source, dtype=torch.float32, device_map=device, trust_remote_code=False, output_loading_info=True
        )
        # Only training uses that vector.
        check_complete(key for key in report["missing_keys"] if not key.endswith("masked_spec_embed"))
        tokenizer = self._processor.tokenizer
        self._blank, self._space = tokenizer.pad_token_id, tokenizer.word_delimiter_token_id
        self._letters = {
            t.casefold(): i for t, i in tokenizer.get_vocab().items() if len(t) == 1 and i != self._space
        }
        self._rate = self._processor.feature_extractor.sampling_rate
        self._frame = self._model.config.inputs_to_logits_ratio  # in samples

    def __call__(self, clip: Clip, transcript: str | None) -> list[Segment]:
        emissions = self._compute_emissions(convert_to_waveform(clip, self._rate))
        text = transcript if transcript and transcript.strip() else self._decode_greedily(emissions)
        if not (words := _split_spoken_words(text)):
            return []
        letters = [c for c in unicodedata.normalize("NFKD", text.casefold()) if c.isalpha()]
        if sum(letter in self._letters for letter in letters) < len(letters) / 2:
            raise Refused(
                "the aligner does not know its script; configure an `aligner` for its language, "
                "or set audio_players to runs",
                field="transcript",
            )
        # What cannot be spelled, such as 7, becomes a wildcard: one more token, which matches any letters.
        wildcard = emissions.shape[1]
        spelled = [self._tokenize_word(word, wildcard) for word in words]
        targets = [token for word in spelled for token in (*word, self._space)][:-1]
        if len(targets) + sum(a == b for a, b in pairwise(targets)) > len(emissions):
            raise Refused(
                f"its {len(words)} words cannot be said in a clip of {clip.seconds:.2f} s", field="transcript"
            )
        wildcard_scores = emissions[:, [self._blank, *self._letters.values()]].logsumexp(1, keepdim=True)
        table = torch.cat([emissions, wildcard_scores - WILDCARD_COST], 1)
        path, scores = forced_align(table[None], torch.tensor([targets]), blank=self._blank)
        spans = merge_tokens(path[0], scores[0], blank=self._blank)
        seconds = self._frame / self._rate
        runs = [
            list(run) for is_space, run in groupby(spans, lambda s: s.token == self._space) if not is_space
        ]
        return _extend_word_bounds(
            words, [(run[0].start * seconds, run[-1].end * seconds) for run in runs], clip.seconds
        )

    def _compute_emissions(self, samples: Tensor) -> Tensor:
        """(frames, tokens) log-probabilities."""
        chunk_length, context = CHUNK_SECONDS * self._rate, OVERLAP_SECONDS * self._rate
        parts = []
        for start in range(0, len(samples), chunk_length):
            first = max(0, start - context)
            chunk = samples[first : start + chunk_length + context].numpy()
            inputs = self._processor.feature_extractor(chunk, sampling_rate=self._rate, return_tensors="pt")
            logits = self._model(**inputs.to(self._model.device)).logits[0]
            parts.append(logits[(start - first) // self._frame :][: chunk_length // self._frame])
        return torch.cat(parts).log_softmax(-1).cpu()

    def _decode_greedily(self, emissions: Tensor) -> str:
        return str(self._processor.tokenizer.decode(emissions.argmax(-1).tolist())).lower()

    def _tokenize_word(self, word: str, wildcard: int) -> list[int]:
        tokens: list[int] = []
        for character in word.casefold().replace("’", "'"):
            for letter in (
                character if character in self._letters else unicodedata.normalize("NFKD", character)
            ):
                if letter in self._letters:
                    tokens.append(self._letters[letter])
                elif _is_spoken(letter) and tokens[-1:] != [wildcard]:
                    tokens.append(wildcard)
        return tokens or [wildcard]


def _is_spoken(character: str) -> bool:
    return unicodedata.category(character)[0] in "LNS" or character in "%&@#"


def _split_spoken_words(text: str) -> list[str]:
    """Punctuation that stands alone, such as a dash, is not said."""
    return [
        text[start:end] for start, end in split.split_words(text) if any(map(_is_spoken, text[start:end]))
    ]


def _extend_word_bounds(words: list[str], spans: list[tuple[float, float]], length: float) -> list[Segment]:
    """CTC marks only an instant of each letter, so a word's sound goes on past its marks."""
    middles = [0, *((end + start) / 2 for (_, end), (start, _) in pairwise(spans)), length]
    return [
        Segment(
            word,
            round(max(before, start - MAX_MARGIN_SECONDS), 3),
            min(round(min(after, end + MAX_MARGIN_SECONDS), 3), length),
        )
        for word, (start, end), (before, after) in zip(words, spans, pairwise(middles), strict=True)
    ]
