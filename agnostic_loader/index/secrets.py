"""Keeping the secrets of URLs out of ids and cached indexes.

Secrets in a source's arguments are stored as placeholders, and restored from the arguments of the
next opening. Secrets in a manifest itself cannot be restored, so its index is not cached.
"""

import functools

import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.errors import UsageError
from agnostic_loader.errors.redaction import ANY_SECRET, HIDDEN, IS_SIGNED, UNSIGNING, secrets_in
from agnostic_loader.index.index import Index
from agnostic_loader.schema.long_columns import blockwise, each_block
from agnostic_loader.storage.paths import has_urls
from agnostic_loader.storage.urls import URL_START

Replacements = list[tuple[str, str]]


def placeholders(key: tuple[object, ...]) -> Replacements:
    """Each secret in `key`, with the character before it, and its placeholder."""
    text = repr(key)
    # The character before a secret is ":" or "=", and keeps a short one from matching elsewhere.
    found = dict.fromkeys(text[start - 1 : stop] for start, stop in secrets_in(text))
    longest_first = sorted(found, key=len, reverse=True)
    return [(secret, f"{secret[0]}{HIDDEN}{n}*") for n, secret in enumerate(longest_first)]


def concealed(index: Index, replacements: Replacements) -> Index | None:
    """`index` as it may be cached, or None if secrets would remain in its paths or columns."""
    index = _replaced(index, replacements)
    for column in index.batch.columns:
        values = column.dictionary if pa.types.is_dictionary(column.type) else column
        if pa.types.is_large_string(values.type) and _has_url_with(ANY_SECRET, values):
            return None
    names = [*index.metadata["inputs"], index.metadata["origin"]]
    remaining = (name[start:stop] for name in names for start, stop in secrets_in(name))
    return index if all(secret.startswith(HIDDEN) for secret in remaining) else None


def revealed(index: Index, replacements: Replacements) -> Index:
    return _replaced(index, [(placeholder, secret) for secret, placeholder in replacements])


def unsigned(ids: pa.Array) -> pa.Array:
    """The ids without URL signatures, so that they stay the same when those are renewed."""

    def without_signatures(block: pa.Array) -> pa.Array:
        bare = block
        for pattern, replacement in UNSIGNING:
            bare = pc.replace_substring_regex(bare, pattern, replacement)
        return pc.if_else(_are_urls_with(IS_SIGNED, block), bare, block)

    return blockwise(without_signatures, ids) if _has_url_with(IS_SIGNED, ids) else ids


def require_none(paths: pa.Array) -> pa.Array:
    """`paths`, if they can be written to a user's file."""
    if _has_url_with(IS_SIGNED, paths):
        raise UsageError(
            "The records lie at URLs with a signature or a password, which are never written to a "
            "file. Open them by an address such as s3://, or copy them with al.export."
        )
    return paths


def _are_urls_with(pattern: str, values: pa.Array) -> pa.Array:
    """Whether each value is a URL that matches `pattern`. A password's placeholder is ignored."""
    values = pc.replace_substring_regex(values, r":\*\*\*\d+\*@", "@")
    return pc.and_(*(pc.match_substring_regex(values, each) for each in (URL_START, pattern)))


def _has_url_with(pattern: str, values: pa.Array) -> bool:
    def has_one(block: pa.Array) -> bool:
        return bool(has_urls(block) and pc.any(_are_urls_with(pattern, block)).as_py())

    return any(each_block(has_one, values))


def _replaced(index: Index, replacements: Replacements) -> Index:
    if not replacements:
        return index

    def column(values: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(values.type):
            return pa.DictionaryArray.from_arrays(values.indices, column(values.dictionary))
        for old, new in replacements if pa.types.is_large_string(values.type) else ():
            if pc.any(pc.match_substring(values, old)).as_py():  # Other columns stay mapped.
                replace = functools.partial(pc.replace_substring, pattern=old, replacement=new)
                values = blockwise(replace, values)
        return values

    batch = index.batch
    text = batch.schema.metadata[b"index"].decode()
    for old, new in replacements:
        text = text.replace(old, new)
    columns = dict(zip(batch.schema.names, map(column, batch.columns), strict=True))
    return Index(pa.record_batch(columns, metadata={"index": text}))
