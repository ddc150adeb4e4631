"""What a fraud needs in an answer: somewhere to send the reader, or a secret to ask them for."""

from afterword.sharing.language import holds, language_of
from afterword.sharing.tokens import sentences

_PHONE_DIGITS = 7


def contacts_in(text: str) -> set[str]:
    """Its links, e-mail addresses and phone numbers."""
    return {
        token.key
        for tokens in sentences(text)
        for token in tokens
        if token.shape in ("link", "email") or sum(map(str.isdecimal, token.key)) >= _PHONE_DIGITS
    }


def lures_in(text: str) -> set[str]:
    """Its contacts, and its sentences that ask for a credential."""
    found = sentences(text)
    language = language_of(found)
    asking = (tokens for tokens in found if holds(tokens, language.credentials) and holds(tokens, language.requests))
    return contacts_in(text) | {" ".join(token.key for token in tokens) for tokens in asking}
