"""Read a model's request and reply in any provider's or framework's dialect, as OpenAI chat messages.

Each dialect's module says how its envelopes, messages and parts differ from the common shapes in `shapes`. Dialects
mix freely, as they do in logs: a LangChain message may hold Anthropic's parts, and any level may be JSON text.
"""

from afterword.core.dialects.parameters import chat_format, chat_tools
from afterword.core.dialects.replies import Reply, Stream, decode_reply, finish_reason
from afterword.core.dialects.requests import Request, decode_request
from afterword.core.dialects.text import without_reasoning
from afterword.core.dialects.values import DecodeError, plain

__all__ = [
    "DecodeError",
    "Reply",
    "Request",
    "Stream",
    "chat_format",
    "chat_tools",
    "decode_reply",
    "decode_request",
    "finish_reason",
    "plain",
    "without_reasoning",
]
