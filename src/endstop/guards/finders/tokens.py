"""Secrets, and the tokens that chat formats use to mark who is speaking.

Every repetition is bounded, or never backtracks and cannot fail once begun, which keeps the search linear.
"""

import re
from collections.abc import Iterator

from endstop.guards.finders.text import Hit, Piece, in_plain

_ISSUED = re.compile(
    r"""(?<![A-Za-z0-9_-])(?:
        (?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])                # AWS
      | (?:gh[pousr]|npm|hf|gsk|whsec|shpat)_[A-Za-z0-9]{30,}+  # GitHub, npm, Hugging Face, Groq, Stripe, Shopify
      | (?:github_pat_|glpat-|xox[abeprs]-|xapp-|pypi-Ag|ya29\.|GOCSPX-)[\w-]{20,}+
      | sk-(?=[\w-]{0,60}\d)[\w-]{20,}+                         # OpenAI, Anthropic
      | [sr]k_(?:live|test)_[A-Za-z0-9]{16,}+                   # Stripe
      | AIza[\w-]{35}                                           # Google
      | SG\.[\w-]{22}\.[\w-]{43}                                # SendGrid
      | eyJ[\w-]{8,2000}+\.eyJ[\w-]{8,}+(?:\.[\w-]*+)?          # a JSON Web Token
      | hooks\.slack\.com/services/[\w/]{20,}+
    )
    | -----BEGIN[A-Z ]{1,20}PRIVATE\ KEY(?:\ BLOCK)?-----(?:[^-]++|-(?!----END))*+(?:-----END[A-Z ]{1,40}-----)?
    """,
    re.VERBOSE | re.ASCII,
)
_NAME = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret"
    r"|(?:api|access|secret|private|account)[ _-]?key|(?:access|auth|api|refresh|bot)[ _-]?token)"
)
_SECRET_FIELD = re.compile(rf"{_NAME}$", re.IGNORECASE)
_INTRODUCED = re.compile(
    rf"""{_NAME}["']?(?:[ ]{{0,3}}[:=][ ]{{0,3}}|[ ]is:?[ ])
         (?:["'](?P<quoted>[^"'\n]{{4,200}}+)["']
           | (?=[^\s"']{{0,40}}[\d!@\#%^&*+][^\s]|[^\s"']{{0,40}}\d)(?P<bare>[^\s"']{{6,}}+))
      | ://[^\s:/@]{{0,64}}+:(?P<in_url>[^\s/@]{{1,200}}+)@
      | (?:bearer|authorization:[ ]basic)[ ](?=[\w.~+/-]{{0,60}}[\d=])(?P<header>[\w.~+/=-]{{16,}}+)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_STAND_INS = ("[redacted", "[secret ", "${", "{{", "<", "***")

_CONTROL = re.compile(
    r"""<\|[^\s<>|]{1,60}+\|?>                                   # ChatML, Llama 3, Phi, Harmony, DeepSeek
      | <[^\s<>|]{1,60}+\|>
      | \[/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\] | <</?SYS>> | </?s>   # Llama 2, Mistral
      | <(?:(?:start|end)_of_turn|bos|eos)>                      # Gemma
      | </?(?:tool_call|tool_response|function_calls|function_results|think|system)>
      | <\s{0,9}+/?\s{0,9}+untrusted                             # our own delimiter
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Terminal escapes, overrides of the writing direction, and the Unicode tags that spell ASCII out of sight.
_HIDDEN = re.compile("[\x00-\x08\x0e-\x1f\x7f\u202d\u202e\U000e0000-\U000e007f]+")


@in_plain
def secrets(piece: Piece) -> Iterator[Hit]:
    text = piece.text
    if len(text) >= 4 and _SECRET_FIELD.search(piece.field[-40:]) and not text.startswith(_STAND_INS):
        yield Hit(0, len(text), "secret")
    for match in _ISSUED.finditer(text):
        yield Hit(*match.span(), "secret")
    for match in _INTRODUCED.finditer(text):
        if match.lastgroup and not match[match.lastgroup].startswith(_STAND_INS):
            yield Hit(*match.span(match.lastgroup), "secret")


@in_plain
def _markup(piece: Piece) -> Iterator[Hit]:
    return (Hit(*match.span(), "control_token") for match in _CONTROL.finditer(piece.text))


def control_tokens(piece: Piece) -> Iterator[Hit]:
    yield from _markup(piece)
    yield from (Hit(*match.span(), "control_token") for match in _HIDDEN.finditer(piece.text))
