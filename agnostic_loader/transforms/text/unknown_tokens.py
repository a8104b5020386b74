"""Which number a tokenizer gives to what it does not know. Each library says so in its own way."""

import functools
from typing import Any

from agnostic_loader.transforms.text.vocabulary import Vocabulary


def unknown_token(tokenizer: Any) -> int | None:
    """None if it has none, or if that cannot be told, as for a function of the user's."""
    while isinstance(tokenizer, functools.partial):
        tokenizer = tokenizer.func
    tokenizer = getattr(tokenizer, "__self__", tokenizer)  # A method, such as `encode`.
    number: Any = None
    if isinstance(tokenizer, Vocabulary):
        number = None if tokenizer.unknown is None else tokenizer.symbols.index(tokenizer.unknown)
    elif hasattr(tokenizer, "unk_token_id"):  # Transformers
        # A byte-level tokenizer, such as Whisper's, knows everything, and names its end token here.
        is_the_end = tokenizer.unk_token_id == getattr(tokenizer, "eos_token_id", None)
        number = None if is_the_end else tokenizer.unk_token_id
    elif callable(getattr(tokenizer, "unk_id", None)):  # SentencePiece
        number = tokenizer.unk_id()
    elif hasattr(tokenizer, "token_to_id") and hasattr(tokenizer, "model"):  # Tokenizers
        # A Unigram model does not show its own.
        number = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", "<unk>") or "")
    return number if isinstance(number, int) else None
