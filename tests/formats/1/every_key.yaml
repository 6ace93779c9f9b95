endstop: 1
name: every-key

types:
  Order: {id: str, total: decimal}

context:
  customer: str
  limit: decimal = 500

state:
  seen: dict[str, decimal] = {}

shared:
  key: customer
  state:
    paid: decimal = 0

define:
  room: limit - paid
  known(id): id in seen

others: ask
error_prefix: "Error:"

tools:
  get_order:
    effect: read
    args: {id: str}
    returns: Order
    ensure:
      same: result.id == args.id
    after: seen[args.id] = result.total
  refund:
    effect: write
    errors: doubt
    args: {id: str, amount: decimal}
    require:
      looked-up: known(args.id)
      cap:
        check: 0 < args.amount <= room
        say: That is over the limit.
    approve:
      manager: args.amount > 200
    after: paid += args.amount

finish:
  looked: called(get_order)

frames:
  main:
    tools: [get_order, refund, inquire]
    state:
      inquiries: int = 0
  inquire:
    about: Look into one order.
    instructions: Only read.
    tools: [get_order]
    state:
      topic: str = ""
    enter:
      args: {subject: str}
      require:
        named: args.subject != ""
      approve:
        lead: args.subject == "fraud"
      after: topic = args.subject
    leave:
      args: {found: bool}
      require:
        on-topic: topic != ""
      approve:
        lead: not args.found
      after: inquiries += 1

guards:
  contacts: {find: [card, phone], region: GB, action: redact, allow: ["020 7946 0000"]}
  code-names: {words: [Falcon], on: [output], say: It has not been announced.}
  tickets: {patterns: ["T-[0-9]+"], tools: [refund], action: ask, role: lead}
  advice:
    topics:
      investing: ["Which stocks should I buy?"]
    threshold: 0.6
  abuse: {moderate: [harassment], classifier: builtin}
  figures: {grounded: [figures, ids]}
  orders: {untrusted: [get_order]}

prove:
  not-negative:
    always: count(refund) >= 0
  large-refunds-are-signed:
    whenever: refund
    always: args.amount <= 200 or approved("manager")
  can-refund:
    possible: called(refund)
