"""Which programs use the network."""

import re
from collections.abc import Sequence

from endstop.coding import programs

URL = re.compile(r"\b(?:https?|ftps?|wss?|ssh)://[^\s<>\"']+", re.IGNORECASE)
DOWNLOADERS = ("curl", "wget", "fetch", "http", "https", "xh", "aria2c", "nc", "ncat")

_CLIENTS = (
    *(
        *DOWNLOADERS,
        "ssh",
        "scp",
        "sftp",
        "ftp",
        "telnet",
        "socat",
        "netcat",
        "dig",
        "nslookup",
        "host",
        "ping",
        "mail",
    ),
    *("sendmail", "lynx", "w3m", "gh", "glab", "aws", "gcloud", "gsutil", "az", "kubectl", "rclone", "twine"),
)
_PACKAGE_MANAGERS = re.compile(r"pip3?|uv|poetry|p?npm|yarn|bun|cargo|go|gem|docker|podman|brew|apt(-get)?")
_FETCHING = ("install", "i", "ci", "add", "update", "upgrade", "publish", "push", "pull", "get", "download", "sync")
_HOST = re.compile(r"[\w.-]+\.\w+(/|:|$)|\$|localhost")
_LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(:\d+)?([/?].*)?")


def uses_network(program: str, args: Sequence[str]) -> bool:
    """Whether a program is a known client, or is given the URL of another machine."""
    if program in programs.NO_FILES or program in programs.SEARCHERS or program == "sed":
        return False
    urls = [url for arg in args for url in URL.findall(arg)]
    if program in ("curl", "wget"):
        found = programs.arguments_of(program, args)
        hosts = [*urls, *found.values("-x --proxy -K"), *filter(_HOST.match, found.operands)]
        return not hosts or not all(map(_LOOPBACK.fullmatch, hosts))
    if _PACKAGE_MANAGERS.fullmatch(program) and any(arg in _FETCHING for arg in args[:2]):
        return True
    is_copy = program == "rsync" and any(map(programs.is_remote, args))
    return is_copy or program in _CLIENTS or not all(map(_LOOPBACK.fullmatch, urls))
