"""Hypothesis strategies for structured texts, and an independent parser of their Markdown."""

from hypothesis import settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

SEEDED = settings(derandomize=True, max_examples=100, deadline=None, database=None)
MARKDOWN = MarkdownIt("commonmark").enable("table")
UNITS = st.sampled_from(["sentences", "lines", "paragraphs"])
ABSENCES = st.sampled_from(["delete", {"replace": "_"}, {"replace": 'x"<|\\'}])
SENTENCES = st.sampled_from(["It rained.", "Did Dr. Lee pay?", "好的。", "no end", "Née 🧑‍🚀 *too*.[2]"])
PROSE = st.lists(SENTENCES, min_size=1, max_size=3).map(" ".join)

STRINGS = st.lists(PROSE | st.sampled_from(['"', "\\", "\\n", "\n", "\t", ",", "}", "<p>", "</p>"])).map(
    "".join
)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | STRINGS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(STRINGS, inner, max_size=3),
    max_leaves=8,
)
JSON_DOCUMENTS = st.lists(JSON_VALUES, min_size=1, max_size=3) | st.dictionaries(
    STRINGS, JSON_VALUES, min_size=1
)

CELLS = PROSE | st.sampled_from(["7", 'a, "b"', "One.\nTwo."])

TABLES = st.lists(st.tuples(PROSE, PROSE), min_size=1, max_size=3).map(
    lambda rows: "| x | y |\n|---|--:|\n" + "\n".join(f"| {first} | {second} |" for first, second in rows)
)
FENCES = st.builds(
    lambda fence, lines: "\n".join([f"{fence}text", *lines, fence]),
    st.sampled_from(["````", "~~~"]),
    st.lists(PROSE | st.sampled_from(["", "```", "    x = 1", "|a|\n|-|", '{"a": 1}', "<p>"]), max_size=4),
)
#: Each is followed by the separator that ends it.
BLOCKS = st.one_of(
    PROSE.map("{}\n\n".format),
    PROSE.map("# {}\n".format),
    PROSE.map("- {}\n\n".format),
    TABLES.map("{}\n\n".format),
    TABLES.map("{}\n# Title\n".format),
    TABLES.map(lambda table: "> " + table.replace("\n", "\n> ") + "\n\n"),
    FENCES.map("{}\n".format),
    FENCES.map(lambda fence: "1. Step\n   " + fence.replace("\n", "\n   ") + "\n\n"),
)


def parse_blocks(text):
    """The rows of each table as their cells, and the content of each fence. Asserts that fences close."""
    tables, fences, lines, is_in_table = [], [], text.splitlines(), False
    for token in MARKDOWN.parse(text):
        if token.type in ("table_open", "table_close"):
            is_in_table = token.type == "table_open"
            if is_in_table:
                tables.append([])
        elif token.type == "tr_open":
            tables[-1].append([])
        elif token.type == "inline" and is_in_table:
            tables[-1][-1].append(token.content)
        elif token.type == "fence":
            assert token.info == "text"
            assert lines[token.map[1] - 1].strip() == token.markup
            fences.append(token.content)
    return tables, fences


def build_element(name, children):
    return f'<{name} title="A. > B">{"".join(children)}</{name}>'


ELEMENTS = st.recursive(
    PROSE
    | st.sampled_from(
        [" ", "\n", "\n\n", "<br/>", "&amp;", " *", "_ ", "<!-- A. B. -->", "<![CDATA[a<b. C]]>"]
    ),
    lambda inner: st.builds(
        build_element,
        st.sampled_from(["p", "div", "b", "a", "sup", "code", "li", "h2", "pre", "tr", "td", "doc"]),
        st.lists(inner, max_size=4),
    ),
    max_leaves=12,
)

FRAGMENTS = [*'|<>[]{}"\\`*_.,:-#\n\r\t\v 好a1', "```", "\n\n", "|-|", "<p>", "</p>", "<tr>", "<b>", "</b>"]
FRAGMENTS += ["<!--", "-->", '{"a":', "It is. ", "    ", "\ufeff", "\ue001", "\x1c", "\u2028", "](", "> "]
