endstop: 1
name: desk

context:
  customer: str

shared:
  key: customer
  state:
    paid: decimal = 0

tools:
  look: {effect: read}
  flaky: {effect: read}
  wire: {}
  refund:
    args: {amount: decimal}
    require:
      cap: paid + args.amount <= 500
    approve:
      manager: args.amount > 200
    after: paid += args.amount

frames:
  main:
    tools: [look, flaky, wire, refund, inquire]
  inquire:
    about: Look into one order.
    tools: [look]
    leave:
      args: {found: bool}

prove:
  can-refund:
    possible: called(refund)
