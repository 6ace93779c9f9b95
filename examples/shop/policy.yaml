# The browser decides where requests can go. This decides which changes a person is even asked about.
endstop: 1
name: shop

tools:
  browser_open: {effect: read}
  browser_read: {effect: read}
  browser_click: {effect: read}
  browser_fill: {effect: read}
  browser_submit:
    args: {url: str}  # the browser sends to this URL or not at all
    require:
      orders-only:
        check: url(args.url).path == "/order"
        say: You may place an order, and change nothing else.
      one-order: not called(browser_submit)
    approve:
      owner:
        check: True
        say: This places an order.

prove:
  at-most-one-order:
    always: count(browser_submit) <= 1
  every-change-is-approved:
    whenever: browser_submit
    always: approved("owner")
  can-order:
    possible: called(browser_submit)

guards:
  pages:
    untrusted: [browser_open, browser_read, browser_click, browser_fill, browser_submit]
