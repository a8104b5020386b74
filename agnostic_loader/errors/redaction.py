"""Finding the secrets in URLs, so that no message and no cached file holds them.

A secret is a password, or a query parameter with a name such as "token" or with a long value.
The patterns suit both Python's `re` and Arrow's RE2.
"""

import re

HIDDEN = "***"

_PASSWORD = r"""://[^\s/?#:'"]*:([^\s/?#]+)@"""
_BEFORE_QUERY = r"https?://[^\s?]*\?"
_NAME = r"[\w.%-]*"
_TELLING_NAME = rf"(?i:{_NAME}(?:sig|token|key|secret|pass|auth|cred){_NAME})"
# In a sentence, punctuation after a URL is no part of it.
_INNER, _LAST = r"""[^\s&'"]""", r"""[^\s&'".,:;)]"""
ANY_SECRET = (
    rf"{_PASSWORD}|{_BEFORE_QUERY}(?:\S*&)?"
    rf"(?:{_TELLING_NAME}=[^\s&*]|{_NAME}={_INNER}{{16}}|[^\s&=]{{16,}}(?:&|$))"
)
"""Matches a URL that holds a secret."""
_SIGNING_NAME = rf"(?:{_TELLING_NAME}|(?i:hmac|jwt|md5))"
IS_SIGNED = rf"{_PASSWORD}|{_BEFORE_QUERY}(?:\S*&)?{_SIGNING_NAME}="
"""Matches a signed URL. A long value alone may identify the file, so ids and exports keep it."""
# What S3, Google Cloud, CloudFront and Azure add to a signature, and change with each new one.
_TERMS = (
    rf"(?i:x-(?:amz|goog)-{_NAME}|expires|policy|googleaccessid)|s(?:[eiprstv]|ip|pr|rt|es|dd|k\w+)"
)
UNSIGNING = (
    (r"^([^/]*//)[^/?]*@", r"\1"),
    (r"^([^?]*)\?", r"\1?&"),
    (rf"&(?:{_SIGNING_NAME}|{_TERMS})=[^&]*", ""),
    (r"^([^?]*)\?&", r"\1?"),
    (r"\?$", ""),
)
"""Replacements that strip the user, the signature and its parameters from a signed URL."""

_QUERY = re.compile(rf"{_BEFORE_QUERY}(\S*)")
_PARAMETER = re.compile(rf"(?:^|&)(?:({_NAME})=)?({_INNER}*{_LAST})")


def secrets_in(text: str) -> list[tuple[int, int]]:
    """The start and stop of each secret in the URLs of `text`, in order."""
    if "://" not in text:
        return []
    spans = [match.span(1) for match in re.finditer(_PASSWORD, text)]
    for query in _QUERY.finditer(text):
        for parameter in _PARAMETER.finditer(query[1]):
            name, value = parameter[1] or "", parameter[2]
            if re.fullmatch(_TELLING_NAME, name) or len(value) >= 16:
                spans.append(
                    (query.start(1) + parameter.start(2), query.start(1) + parameter.end())
                )
    return sorted(spans)


def redacted(text: str) -> str:
    for start, stop in reversed(secrets_in(text)):
        text = text[:start] + HIDDEN + text[stop:]
    return text


def unsigned_url(text: str) -> str:
    if "://" in text and text.partition("://")[0].isalnum() and re.search(IS_SIGNED, text):
        for pattern, replacement in UNSIGNING:
            text = re.sub(pattern, replacement, text)
    return text
