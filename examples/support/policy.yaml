endstop: 1
name: support

types:
  Order: {order_id: str, customer: str, total: decimal}

context:
  customer: str

# One customer's chats all see these, so a new chat is no way round the rules on an order.
shared:
  key: customer
  state:
    refunded: dict[str, decimal] = {}

define:
  paid_on(order_id): refunded[order_id] if order_id in refunded else 0

tools:
  get_order:
    effect: read
    args: {order_id: str}
    returns: Order
    ensure:
      own-order:
        check: result.customer == customer and result.order_id == args.order_id
        say: That is not one of this customer's orders.
  refund:
    args: {order_id: str, amount: decimal}
    require:
      looked-up:
        check: called(get_order, order_id=args.order_id)
        say: Look the order up first.
      positive: args.amount > 0
      within-order:
        check: paid_on(args.order_id) + args.amount <= last(get_order, order_id=args.order_id).total
        say: That is more than is left to refund on the order.
    approve:
      customer: "True"
      manager: paid_on(args.order_id) + args.amount > 100
    after: refunded[args.order_id] = paid_on(args.order_id) + args.amount
  hand_off:
    effect: read

limits:
  daily-cap:
    sum: refund.amount
    per: customer
    within: hours(24)
    max: 300
    say: A customer gets at most 300 a day. Hand off to a person for more.

prove:
  daily-cap:
    always: used("daily-cap") <= 300
  own-orders-only:
    whenever: refund
    always: last(get_order, order_id=args.order_id).customer == customer
  the-customer-confirms:
    whenever: refund
    always: approved("customer")
  splitting-does-not-avoid-the-manager:
    whenever: refund
    always: paid_on(args.order_id) + args.amount <= 100 or approved("manager")
  can-refund:
    possible: called(refund)
