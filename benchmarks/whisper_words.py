"""Does each word of Whisper's transcript get its largest value from the spoken word that says it?

espeak-ng speaks ten sentences, the aligner finds their words, and the Shapley values are exact.
"""

import difflib

import numpy as np

from benchmarks.harness import start_fresh_service
from sayso.splitting.split import split_terms
from testkit import WHISPER, user_message
from testkit.audio_files import audio_bytes_part, synthesize_speech

SENTENCES = [
    "Please open the window",
    "My brother plays football",
    "The train leaves tomorrow",
    "We need seven apples",
    "Water boils very quickly",
    "Children love chocolate cake",
    "Send the letter today",
    "Her garden looks beautiful",
    "Doctors work long hours",
    "Winter nights are cold",
]
FUNCTION_WORDS = {"the", "my", "we", "her", "are", "a"}


def split_transcript_words(result):
    """Each word of the transcript, with the sum of its tokens' rows."""
    words = []
    for token, row in zip(result.answer_tokens, np.array(result.token_values), strict=True):
        if any(map(str.isalnum, token)):
            text, total = ("", 0) if token.startswith(" ") or not words else words.pop()
            words.append((text + token, total + row))
    return [(split_terms(text)[0], row) for text, row in words]


def main():
    right = total = 0
    with start_fresh_service(WHISPER, language="en") as (client, _):
        for sentence in SENTENCES:
            result = client.explain(
                user_message(audio_bytes_part(synthesize_speech(sentence), transcript=sentence)),
                value="answer_logprob",
            )
            heard, wrong = split_transcript_words(result), []
            matcher = difflib.SequenceMatcher(None, split_terms(sentence), [word for word, _ in heard])
            # A misheard word counts too: its source is among the spoken words that it replaced.
            for how, start, end, first, last in matcher.get_opcodes():
                for offset, (word, row) in enumerate(heard[first:last]):
                    one_to_one = how == "equal" or end - start == last - first
                    if word not in FUNCTION_WORDS:
                        total += 1
                        if row.argmax() not in ([start + offset] if one_to_one else range(start, end)):
                            wrong.append(word)
                        else:
                            right += 1
            print(f"{sentence:30} heard as {result.answer.strip()!r:36} wrong: {wrong}", flush=True)
    print(f"{right} of {total} content words ({right / total:.0%})")


if __name__ == "__main__":
    main()
