endstop: 1
name: demo-refunds

tools:
  refund:
    args: {amount: decimal}
    require:
      positive: args.amount > 0
      cap: total(refund.amount) + args.amount <= 500

prove:
  never-over-500:
    whenever: refund
    always: args.amount <= 500
