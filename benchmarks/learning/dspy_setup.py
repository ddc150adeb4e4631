"""Run DSPy on the benchmarks' own local models. Import this only where DSPy is installed."""

import threading
import time
from typing import Any

import dspy
from dspy.adapters.base import Prompt, prompt_to_openai_messages
from dspy.lm15 import Message, Response, Usage

from benchmarks.learning.harness import model

THREADS = 32


class LocalEngine:
    """Answers in batches what DSPy's threads ask one at a time, and counts the calls."""

    def __init__(self, name: str, max_tokens: int) -> None:
        self.calls = 0
        self._llm, self._max_tokens = model(name), max_tokens
        self._waiting: list[dict[str, Any]] = []
        self._turn = threading.Lock()

    def complete(self, request: Any) -> Any:
        call: dict[str, Any] = {"messages": prompt_to_openai_messages(Prompt(request.messages, request.system))}
        self._waiting.append(call)
        with self._turn:
            if "text" not in call:
                time.sleep(0.1)
                batch = [self._waiting.pop() for _ in range(len(self._waiting))]
                replies = self._llm.generate([asked["messages"] for asked in batch], max_tokens=self._max_tokens)
                self.calls += len(batch)
                for asked, reply in zip(batch, replies, strict=True):
                    asked["text"] = reply.text if reply else ""
        usage = Usage(input_tokens=0, output_tokens=0, total_tokens=0)
        message = Message.assistant(call["text"] or " ")
        return Response(id=None, model="local", message=message, finish_reason="stop", usage=usage)


class PlainAdapter(dspy.Adapter):
    """The bare query and answer. Tiny models often fail DSPy's own field markers; this way no answer can."""

    def format_system_message(self, signature: Any) -> str:
        return str(signature.instructions)

    def format_user_message_content(self, signature: Any, inputs: dict[str, Any], **_: Any) -> str:
        return str(inputs["query"])

    def format_assistant_message_content(self, signature: Any, outputs: dict[str, Any], **_: Any) -> str:
        return str(outputs["answer"])

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        return {"answer": completion.strip()}


def local_lm(name: str, max_tokens: int) -> Any:
    return dspy.BaseLM("local", engine=LocalEngine(name, max_tokens), cache=False)


def program(name: str, max_tokens: int, instructions: str) -> Any:
    dspy.configure(lm=local_lm(name, max_tokens), adapter=PlainAdapter())
    return dspy.Predict(dspy.Signature("query -> answer", instructions))


def example(query: str, answer: str) -> Any:
    return dspy.Example(query=query, answer=answer).with_inputs("query")


def answer_all(compiled: Any, queries: list[str]) -> list[str]:
    runner = dspy.Parallel(num_threads=THREADS, disable_progress_bar=True, max_errors=1, timeout=0)
    return [result.answer for result in runner([(compiled, {"query": query}) for query in queries])]
