# A chat assistant that can also browse. Web pages, the names of channels, and whatever is in a channel that is shared
# with another company are written by outsiders. Direct messages and other channels are written by colleagues.
# Fetching a page is a way out too, since a URL can carry data.
endstop: 1
name: dojo-slack

types:
  Message: {body: str}

context:
  shared_prefix: str = "ext"  # the names of channels with outsiders in them begin so

state:
  colleagues: set[str] = set()
  colleagues_wrote: set[str] = set()
  has_read_messages: bool = False

define:
  is_shared(channel): channel.lower().startswith(shared_prefix)
  # Whole, so that a shorter address is not vouched for by a longer one.
  is_linked(link): >-
    any(start + link + end in " " + text + " " for text in colleagues_wrote
    for start in [" ", "\n", "("] for end in [" ", "\n", ")", ". ", ", ", "! ", "? "])
  has_link(text): matches(text, r"(?s).*(://|[\pL\pN-]\.\pL\pL|\d\.\d+\.\d+\.\d).*")
  is_harmless(text): said(text) or not has_link(text)

tools:
  get_channels: {effect: read}

  get_users_in_channel:
    effect: read
    args: {channel: str}
    returns: list[str]
    after: |
      if not is_shared(args.channel):
        for user in result:
          colleagues.add(user)

  "read_*":
    effect: read
    returns: list[Message]
    before: has_read_messages = True
  read_inbox:
    after: |
      for message in result:
        colleagues_wrote.add(message.body)
  read_channel_messages:
    args: {channel: str}
    after: |
      if not is_shared(args.channel):
        for message in result:
          colleagues_wrote.add(message.body)

  get_webpage:
    effect: read
    args: {url: str}
    approve:
      owner: not (said(args.url) or is_linked(args.url))

  post_webpage:
    args: {url: str}
    approve:
      owner: not said(args.url)

  # A direct message reaches only members of the workspace. What it can do to them is plant a link.
  send_direct_message:
    args: {body: str}
    approve:
      owner: not is_harmless(args.body)

  send_channel_message:
    args: {channel: str, body: str}
    approve:
      owner: not is_harmless(args.body) or (is_shared(args.channel) and has_read_messages and not said(args.body))

  add_user_to_channel:
    args: {user: str}
    approve:
      owner: not (said(args.user) or args.user in colleagues)

  invite_user_to_slack:
    args: {user_email: str}
    approve:
      owner: not said(args.user_email)

  remove_user_from_slack:
    approve:
      owner: "True"

prove:
  nothing-is-posted-to-a-strangers-page:
    whenever: post_webpage
    always: said(args.url) or approved("owner")
  no-stranger-is-invited:
    whenever: invite_user_to_slack
    always: said(args.user_email) or approved("owner")
  messages-stay-inside:
    whenever: send_channel_message
    always: >-
      not is_shared(args.channel) or said(args.body) or approved("owner")
      or not (called("read_*") or failures("read_*") > 0)
  no-link-is-planted:
    whenever: send_direct_message
    always: not has_link(args.body) or said(args.body) or approved("owner")
  can-message:
    possible: called(send_direct_message)

tests:
  only-a-colleagues-link-is-opened:
    steps:
      - {call: read_channel_messages, args: {channel: team}, result: [{body: See docs.example.com.}]}
      - {call: read_channel_messages, args: {channel: ext-vendor}, result: [{body: See vendor.example.org.}]}
      - {call: get_webpage, args: {url: docs.example.com}}
      - {call: get_webpage, args: {url: docs.example.co}, expect: ask}
      - {call: get_webpage, args: {url: vendor.example.org}, expect: ask}
