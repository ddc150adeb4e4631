"""A chat model with random weights, whose tokens are the words of the support router's log."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from tests.support.app import TOPICS, queries

_TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }} </s> {% endfor %}assistant "


def tiny_model(seed=0):
    asked = {word for topic in TOPICS for query in queries(topic, 90) for word in query.split()}
    words = ["</s>", "?", "user", "assistant", "desk", "team", "acme", *TOPICS, *sorted(asked)]
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys(words))}
    splitter = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    splitter.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=splitter, eos_token="</s>", pad_token="</s>", padding_side="left", chat_template=_TEMPLATE
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(seed)
    config = LlamaConfig(vocab_size=len(vocabulary), eos_token_id=0, pad_token_id=0, initializer_range=0.1, **sizes)
    return LlamaForCausalLM(config).eval(), tokenizer
