"""Masks what a label or a tool's message tells of its user, in text that is made to be shared."""

import os
import re

_OWN = os.environ.get("HOME", "").rstrip("/")
# /root and the like name nobody, and may start the name of a tensor.
_HOMES = r"/(?:home|Users)/[\w.@-]+" + (f"|{re.escape(_OWN)}" if _OWN.count("/") > 1 else "")
_HOME = re.compile(rf"(?<![\w.~-])(?:{_HOMES})(?![\w.-])")
_SECRETS = (
    # In a URL. A password may hold an @ that should have been escaped.
    re.compile(r"(://[^\s/:@]*:)\S*(?=@)"),
    re.compile(r"([?&]password=)[^\s&]+"),
    # In a command, as a variable or a flag.
    re.compile(r"((?:TOKEN|PASSWORD|SECRET|_KEY)=)\S+"),
    re.compile(r"(--(?:[a-z]+-)?(?:token|password|secret|api-key)[= ])\S+"),
)


def without_secrets(text: str) -> str:
    for secret in _SECRETS:
        text = secret.sub(r"\1***", text)
    return text


def shareable(text: str) -> str:
    """Also puts ~ for a home folder, since its name is the user's."""
    # Every pattern needs one of these, and most of a page's thousands of values have none.
    is_plain = "/" not in text and "=" not in text and "--" not in text
    return text if is_plain else _HOME.sub("~", without_secrets(text))
