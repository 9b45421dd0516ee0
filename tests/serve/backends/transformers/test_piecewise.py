"""Tokenizing each sentence once gives the tokens of the whole text."""

from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from sayso_serve.backends.transformers.piecewise import PiecewiseTokenizer
from testkit import GPT2, SMOL, tiny_models

FRAGMENTS = [
    ". ",
    ". ",
    ".",
    " ",
    "  ",
    "\n",
    "The",
    "it's",
    "'s",
    "1932",
    "é",
    "e\u0301",
    "你",
    "<|im_end|>",
    "</s>",
    "?",
]
texts = st.lists(
    st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=12).map("".join), max_size=4
)


def train_sentencepiece_style(prepends_in_normalizer):
    """As Llama 2's and Mistral's: BPE over the whole text, which begins with an added space."""
    core = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.train_from_iterator(
        ["The bridge opened in 1932. it's a toll. The end?"],
        trainers.BpeTrainer(special_tokens=["<unk>", "</s>"]),
    )
    if prepends_in_normalizer:
        core.pre_tokenizer = None
        core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")


@cache
def load_tokenizers(name):
    tokenizer = (
        AutoTokenizer.from_pretrained(name) if isinstance(name, str) else train_sentencepiece_style(name)
    )
    return tokenizer, PiecewiseTokenizer(tokenizer)


@pytest.mark.parametrize("name", [SMOL, GPT2, True, False])
@given(texts)
def test_pieces_give_the_tokens_of_the_whole_text(name, batch):
    plain, piecewise = load_tokenizers(name)
    assert piecewise.encode_batch(batch) == [plain.encode(text, add_special_tokens=False) for text in batch]


def test_tokenizer_with_a_token_across_the_boundary_is_refused():
    with pytest.raises(NotImplementedError, match="a token contains"):
        PiecewiseTokenizer(tiny_models.create_tokenizer("Dr. Who"))
