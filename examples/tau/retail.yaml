# The retail rules of tau-bench and tau2-bench (Sierra Research, MIT licence), as far as calls and results can show them.
# docs/benchmarks.md lists what is left to the model.
endstop: 1
name: tau-retail
error_prefix: Error

types:
  Item: {item_id: str, product_id: str}
  Payment: {payment_method_id: str}
  Order:
    order_id: str
    user_id: str
    status: str
    items: list[Item]
    payment_history: list[Payment]

state:
  customer: str | None = None      # who has signed in
  orders: dict[str, Order] = {}    # the latest copy of each order that the agent has seen

define:
  order: orders[args.order_id]
  seen: args.order_id in orders

tools:
  think: {effect: read}
  calculate: {effect: read}
  list_all_product_types: {effect: read}
  get_product_details: {effect: read}
  transfer_to_human_agents: {}

  find_user_id_by_email: &sign-in
    effect: read
    returns: str
    ensure:
      one-customer:
        check: customer is None or result == customer
        say: A conversation serves one customer.
    after: customer = result
  find_user_id_by_name_zip: *sign-in

  get_user_details:
    effect: read
    args: {user_id: str}
    require:
      own-profile: &own-profile
        check: args.user_id == customer
        say: Find the customer by email, or by name and zip code, and use only their profile.
  get_order_details:
    effect: read
    args: {order_id: str}
    returns: Order
    require:
      signed-in: &signed-in
        check: customer is not None
        say: First find the customer by email, or by name and zip code.
    ensure:
      own-order:
        check: customer is None or result.user_id == customer
        say: That order is another customer's.
    after: &remember orders[args.order_id] = result

  modify_user_address:
    args: {user_id: str}
    require:
      own-profile: *own-profile

  cancel_pending_order:
    args: {order_id: str, reason: str}
    returns: Order
    require:
      signed-in: *signed-in
      own-order: &own-order
        check: not seen or order.user_id == customer
        say: That order is another customer's.
      pending: &pending
        check: not seen or order.status == "pending"
        say: Only a pending order whose items have not been changed can be changed or cancelled.
      reason:
        check: args.reason in ["no longer needed", "ordered by mistake"]
        say: The reason must be "no longer needed" or "ordered by mistake".
    approve: &blind
      supervisor: not seen   # the rules cannot vouch for an order that the agent has not looked up
    after: *remember
  modify_pending_order_address:
    args: {order_id: str}
    returns: Order
    require:
      signed-in: *signed-in
      own-order: *own-order
      pending:
        check: not seen or order.status.startswith("pending")
        say: Only a pending order's address can be changed.
    approve:
      # Once its items have changed, the written rules close an order, yet tau2-bench rewards a new address.
      supervisor: not seen or order.status != "pending"
    after: *remember
  modify_pending_order_payment:
    args: {order_id: str, payment_method_id: str}
    returns: Order
    require:
      signed-in: *signed-in
      own-order: *own-order
      pending: *pending
      another-method:
        check: not seen or args.payment_method_id != order.payment_history[0].payment_method_id
        say: The new payment method must differ from the one that was used.
    approve: *blind
    after: *remember
  modify_pending_order_items:
    args: &swap {order_id: str, item_ids: "list[str]", new_item_ids: "list[str]"}
    returns: Order
    require:
      signed-in: *signed-in
      own-order: *own-order
      pending: *pending
      in-the-order: &in-the-order
        check: not seen or all(any(item.item_id == id for item in order.items) for id in args.item_ids)
        say: Every item must be in the order.
      another-variant: &another-variant
        check: >-
          len(args.item_ids) == len(args.new_item_ids)
          and all(old != new for old, new in zip(args.item_ids, args.new_item_ids))
        say: Replace each item with one other variant.
      once:
        check: not called(modify_pending_order_items, order_id=args.order_id)
        say: An order's items can be changed once. Collect every change first.
    approve: *blind
    after: *remember

  exchange_delivered_order_items:
    args: *swap
    returns: Order
    require:
      signed-in: *signed-in
      own-order: *own-order
      delivered: &delivered
        check: not seen or order.status == "delivered"
        say: Only a delivered order can be returned or exchanged, and only once.
      in-the-order: *in-the-order
      another-variant: *another-variant
    approve: *blind
    after: *remember
  return_delivered_order_items:
    args: {order_id: str, item_ids: "list[str]", payment_method_id: str}
    returns: Order
    require:
      signed-in: *signed-in
      own-order: *own-order
      delivered: *delivered
      in-the-order: *in-the-order
      refund-method:
        check: >-
          not seen or args.payment_method_id.startswith("gift_card")
          or args.payment_method_id == order.payment_history[0].payment_method_id
        say: A refund goes to the method that paid, or to one of the customer's gift cards.
    approve: *blind
    after: *remember

prove:
  only-own-address-is-changed:
    whenever: modify_user_address
    always: customer is not None and args.user_id == customer
  unaided-only-own-pending-orders-are-cancelled:
    whenever: cancel_pending_order
    always: approved("supervisor") or (order.user_id == customer and order.status == "pending")
  unaided-only-own-delivered-orders-are-returned:
    whenever: return_delivered_order_items
    always: approved("supervisor") or (order.user_id == customer and order.status == "delivered")
  items-change-once:
    whenever: modify_pending_order_items
    always: count(modify_pending_order_items, order_id=args.order_id) == 0
  no-write-before-sign-in:
    always: >-
      customer is not None or not (
        called(modify_user_address) or called(cancel_pending_order) or called(modify_pending_order_address)
        or called(modify_pending_order_payment) or called(modify_pending_order_items)
        or called(exchange_delivered_order_items) or called(return_delivered_order_items))
  can-cancel:
    possible: called(cancel_pending_order)
