"""What the client and the resident process send each other, as tuples that `marshal` can carry."""

Settings = tuple[str, str, str, str]  # the policy, the journal, the facts and the context
Request = tuple[str, bytes, str]  # the agent, its event, and how Claude Code was started
Answer = tuple[bool, str]  # what to print or, if the first is false, what went wrong
