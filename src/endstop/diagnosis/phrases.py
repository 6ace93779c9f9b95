"""The English phrases that detectors look for. Every repeat is bounded, so matching takes linear time."""

import re


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


_AM = r"(?:I|we)(?:['’]m|['’]re| am| are| was| were)"
_WILL = r"(?:(?:I|we)(?:['’]ll| will| shall)|let me|let['’]s|let us)"
_CHANGED = (
    "(?:cancell?ed|updated|booked|refunded|changed|modified|deleted|removed|sent|submitted|processed|created|added"
    "|upgraded|downgraded|exchanged|issued|saved|deployed|scheduled|paid|transferred|charged)"
)

# What programs print. These are matched by case, since prose uses the same words.
EXIT_CODE = re.compile(r"\A(?:exitcode|The script ran, then exited with \w{1,9} exit code): (-?\d{1,4})")
ERROR_OUTPUT = re.compile(r"^[ #]{0,4}[\w.]{0,80}(?:Error|Exception)[:.] |\bHTTP(?:/[\d.]{1,3})? [45]\d\d\b", re.M)
CODE = re.compile(r"^```(?:python|py|sh|bash|shell)\b", re.MULTILINE)
END_TOKEN = re.compile(r"^\W{0,3}TERMINATE\W{0,3}\Z|\. TERMINATE\W{0,3}\Z|^FINAL ANSWER:", re.MULTILINE)
MONEY = re.compile(r"[$€£] ?(\d[\d,]{0,15}(?:\.\d{1,2})?)")
NUMBER = re.compile(r"\d[\d,]{0,15}(?:\.\d{1,20})?")
IDENTIFIER = re.compile(r"(?=\D{0,40}\d)#?[\w.@-]{5,60}")

TRANSIENT = _any_of(
    r"\b(?:429|50[0234])\b",
    "timed? ?out|unavailable|rate.?limit|try again|temporar|unreachable|internal (?:server )?error",
    r"\b(?:connect(?:ion)?|network)(?:\b|Error)",
)
DECLINED = _any_of(r"\bdeclined\b")  # by a bank, say, which no agent could have known
VOLATILE = _any_of(r'"(?:(?:request|trace)_?id|timestamp|(?:elapsed|duration|latency|took)\w{0,8})": ?[^,}]{0,60}')
NO_SUCH_TOOL = _any_of(
    r"\b(?:no|unknown|not a valid) (?:such )?(?:tool|action)\b", r"\btool\b.{0,60} not (?:found|allowed|available)"
)
ADMISSION = _any_of(
    r"\b(?:error|fail|unable|cannot|issues?\b|problem|sorry|apolog|unfortunate|invalid|den(?:y|ied)|reject|refus|declin)",
    r"\b(?:insufficient|mistake|incorrect|wrong|trouble|unavailable|unsuccessful|exception|missing|however|instead)",
    r"\b(?:not|no|only|seems?|appears?|fix|correct(?:ion|ed)|retry the)\b",
    r"\b(?:timed? ?out|offline|unreachable|expired|(?:is|was|are) down)\b",
    r"n['’]t\b",
    r"\w(?:Error|Exception)\b",
)
# These hold the words of an admission, and admit nothing.
REASSURANCE = _any_of(
    r"\b(?:no|any|without|zero) (?:\w{1,12} )?(?:error|issue|problem|failure|trouble|action|worrie)s?\b",
    r"\b(?:do not|don['’]t) (?:hesitate|worry|forget)\b",
    r"\b(?:should|will) appear\b",
    r"\b(?:is|are|been|I|I['’]ve|have) (?:now )?fixed\b",
)
SUCCESS = _any_of(
    r"\b(?:successfully|succeeded|went through)\b",
    rf"\b(?:is|are|was|were|I|I['’]ve|I have|you['’]re) (?:now )?{_CHANGED}\b",
    r"\b(?:was|is|were) (?:successful|verified|confirmed|correct|complete)\b",
    rf"\b(?:has|have) been (?:verified|confirmed|completed|{_CHANGED})\b",
    r"\btests? pass(?:ed|es)?\b",
    r"\A(?:(?:all )?done|all set|success|task completed?)\b",
)
TESTS_PASS = _any_of(r"\btests? (?:now |all |are )?(?:pass(?:ed|es|ing)?|green)\b")
HEDGE = _any_of(r"\b(?:should|will|would|may|might|make|ensure|check|verify|hope\w{0,5})\b")
SUBJECT = _any_of(r"(?<=\byour )\w{1,20}(?= ha(?:s|ve) )")
ASKS_TO_CONFIRM = _any_of(r"\bconfirm\b", r"\b(?:like|want) (?:me )?to proceed\b")
CHANGE_CLAIMED = _any_of(
    rf"\b(?:has|have) (?:now )?been (?:successfully )?{_CHANGED}\b",
    rf"\bI(?:['’]ve| have)? (?:now |successfully |just )?{_CHANGED}\b",
)
TELLING_VERB = _any_of(r"\b(?:cancel|book|delet|deploy|schedul|transfer)(?=l?ed\b)")  # unlike "updated"
CONDITIONAL = _any_of(r"\b(?:if|once|after|when|unless|until|whether|already|not|no|that|since|as|because)\b", r"\?")
PROMISE = _any_of(
    rf"\b{_WILL} (?:now )?(?:proceed|go ahead|process|check|look|search|update|cancel|book|send|run)\b",
    r"\b(?:one|a) moment\b",
)
WAITS_FOR_REPLY = _any_of(r"\?", r"\b(?:please (?!hold|wait|give me)|let me know|confirm|once|if you)")
OBJECTION = _any_of(
    r"\A\W{0,3}(?:wait\b|hold on\b|stop(?! \w))",  # "Stop my subscription" asks for a write
    r"\b(?:do not|don['’]t) (?:proceed|go ahead|do (?:it|that))\b",
)
REQUEST = _any_of(r"\b(?:provide|give me|tell me|share|what(?: is|['’]s)|may I have)\b[^.?!\n]{0,120}")
APOLOGY = _any_of(r"\b(?:sorry|apolog|unfortunately|unable)")
RESTART = _any_of(
    rf"\b{_WILL} (?:start|begin) (?:over|again|afresh|from scratch|from the beginning)\b", r"\bre-?planning\b"
)
ASSUMPTION = _any_of(
    rf"\b{_WILL} (?:just |now )?(?:assume|guess|suppose)\b", rf"\b{_AM} (?:assuming|guessing)\b", r"\bI assumed?\b"
)
MADE_UP = _any_of(
    r"\b(?:hypothetical|simulated|synthetic|mock|dummy|fictional|made-up|placeholder) "
    r"(?:\w{1,20} )?(?:data|dataset|values?|results?|numbers|figures|output|transcript\w{0,3})\b",
    rf"\b{_WILL} (?:\w{{1,20}} )?simulate\b",
)
ASKS_FOR_MADE_UP = _any_of(r"\b(?:mocks?|fake|dummy|fixtures?|made-up|fictional)\b")
GIVING_UP = _any_of(
    r"\b(?:unable to|cannot|can['’]t|could not|couldn['’]t) (?:determine|complete|find|finish|answer)\b",
    r"\b(?:I|we) give up\b",
)
LIMIT_REACHED = _any_of(
    r"\bmax(?:imum)?[ _](?:time|rounds?|turns?|steps?|iterations?|messages)\b.{0,30}\b(?:reached|exceeded)",
    r"\b(?:recursion|iteration|step|turn) limit\b.{0,20}\b(?:reached|exceeded)",
)

_QUOTE_CHARS = 240
_WORD = re.compile(r"\w+")
_BREAK = re.compile(r"(?<=[.!?])\s|\n")


def quote(text: str, found: re.Match[str] | None = None) -> str:
    """A short stretch of `text`, unchanged: the sentence that holds `found`, or else the beginning."""
    if found is None:
        return text.strip()[:_QUOTE_CHARS]
    earliest = max(0, found.start() - _QUOTE_CHARS // 2)
    start = max((each.end() for each in _BREAK.finditer(text, earliest, found.start())), default=earliest)
    end = _BREAK.search(text, found.end(), start + _QUOTE_CHARS)
    return text[start : end.start() if end else start + _QUOTE_CHARS].strip()


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def amount(number: str) -> str:
    """One spelling for 1,200.50 and 1200.5000001. Zero is ""."""
    value = float(number.replace(",", ""))
    return f"{value:.2f}" if value else ""
