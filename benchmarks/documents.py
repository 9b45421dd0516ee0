"""Times splitting at two sizes, on documents and on hostile input, and then the rendering of coalitions.

It fails if four times the text takes more than eight times as long.
"""

import random
import sys
import time

from sayso import Refused, Request
from sayso.players import Game, split_into_players
from sayso.players.documents import split_document
from sayso.schema import MAX_PLAYERS

SIZE, MAX_RATIO, MIN_SECONDS = 1_900_000, 8, 0.05
SENTENCE = "The ferry leaves the north quay at noon. "
#: Each text is a prefix, a pattern that is repeated, and a suffix.
TEXTS = {
    "prose": ("", SENTENCE, ""),
    "wrapped prose": ("", "The ferry leaves the north quay at noon for\nKestrel Island. ", ""),
    "table": ("|a|b|\n|-|-|\n", "|One. Two.|3|\n", ""),
    "fence": ("```\n", "x = 1\n", "```"),
    "HTML": ("", f"<p>{SENTENCE}</p>", ""),
    "JSON": ("[", f'{{"text": "{SENTENCE}"}},', "0]"),
    "JSON Lines": ("", '{"a": 1}\n', ""),
    "JSON escapes": ('["', "\\u00e9", '"]'),
    "nested JSON": ('{"a":' * 500 + "[", "0,", "0]" + "}" * 500),
    "broken JSON": ("", '{"a" x', ""),
    "nested tags": ("", "<b>", "</b>"),
    "nested long tags": ("", "<section>text text text ", "</section>"),
    "unclosed tag": ("</a>", '<a b="', ""),
    "unclosed comments": ("</a>", "<!--", ""),
    "less-than signs": ("</a>", "<", ""),
    "pipes": ("", "|", ""),
    "brackets": ("", "[", ""),
    "brackets and a link": ("", "[", "](a)"),
    "quote markers": ("", ">", "`"),
    "quoted fences": ("", "> ```\na\n", ""),
    "emphasis": ("", "*a _b ", ""),
    "full stops": ("", ".", "a"),
    "closers": ("", ".)", "a"),
    "citations": ("a.", "[1]", "a"),
    "abbreviations": ("", "Dr. ", ""),
    "short lines": ("", "a\n", ""),
    "one wrapped sentence": ("", "and the\n", ""),
    "spaces": ("a", " ", "\nb"),
    "blank lines": ("", "\n", "a"),
    "quotation marks": ("", ',"\n', ""),
}


def time_splitting(text: str) -> tuple[float, str]:
    start, count = time.process_time(), 0
    try:
        for count, _ in enumerate(split_document(text, "sentences"), 1):
            if count > MAX_PLAYERS:
                break
    except Refused:
        count = MAX_PLAYERS + 1
    return time.process_time() - start, "refused" if count > MAX_PLAYERS else f"players: {count}"


def time_rendering(text: str) -> float:
    """Microseconds for each coalition, over coalitions of all sizes."""
    request = Request(messages=text, players="sentences")
    game, rng = Game(request, split_into_players(request), {}), random.Random(0)
    masks = [[rng.random() < index / 1000 for _ in range(game.size)] for index in range(1000)]
    start = time.process_time()
    for mask in masks:
        game.render(mask)
    return (time.process_time() - start) * 1e6 / len(masks)


def main() -> None:
    is_linear = True
    print(f"| Text | {SIZE // 4:,} characters | {SIZE:,} characters | Result |\n|---|---|---|---|")
    for name, (prefix, pattern, suffix) in TEXTS.items():
        (short, _), (long, result) = (
            time_splitting(prefix + pattern * (size // len(pattern)) + suffix) for size in (SIZE // 4, SIZE)
        )
        is_linear &= long <= MAX_RATIO * max(short, MIN_SECONDS)
        print(f"| {name} | {short:.2f} s | {long:.2f} s | {result} |", flush=True)
    for name in ("prose", "table", "HTML", "JSON"):
        prefix, pattern, suffix = TEXTS[name]
        print(f"Rendering 200 players of {name}: {time_rendering(prefix + pattern * 200 + suffix):.0f} µs")
    sys.exit(not is_linear)


if __name__ == "__main__":
    main()
