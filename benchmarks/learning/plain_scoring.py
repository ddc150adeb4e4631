"""Score a response the plain way: with the stock model, and one pass for each."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from afterword.tasks.models.backend import Continuation
from afterword.tasks.models.local import fastest_dtype


class PlainScorer:
    def __init__(self, name: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._model = AutoModelForCausalLM.from_pretrained(name, dtype=fastest_dtype()).eval()

    @torch.inference_mode()
    def score(self, pair: Continuation) -> float:
        text = self._tokenizer.apply_chat_template(list(pair.messages), add_generation_prompt=True, tokenize=False)
        prompt, response = (self._tokenizer.encode(part, add_special_tokens=False) for part in (text, pair.response))
        wanted = [*response, self._tokenizer.eos_token_id]
        logits = self._model(torch.tensor([prompt + response]), logits_to_keep=len(wanted), use_cache=False).logits[0]
        return logits.float().log_softmax(-1)[range(len(wanted)), wanted].mean().item()
