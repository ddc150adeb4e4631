"""Read a model's request and reply in any provider's or framework's dialect, as OpenAI chat messages.

A dialect is up to four readers, each of which gives one of the `shapes`, or None for what it does not know: `request`
(listed in `requests`), `message` and `part` (in `conversation`), and `reply` (in `replies`). Dialects mix freely, as
they do in logs: a LangChain message may hold Anthropic's parts, and any level may be JSON text.
"""

from afterword.core.dialects.parameters import chat_format, chat_tools
from afterword.core.dialects.replies import Reply, Stream, decode_reply, finish_reason
from afterword.core.dialects.requests import Request, decode_request
from afterword.core.values import DecodeError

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
]
