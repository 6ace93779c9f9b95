"""The shop's own code: a database, and the two tools that the agent may use on it."""

import sqlite3
from contextlib import closing
from decimal import Decimal

from endstop import Resolve, ToolContext, ToolError, tool

ORDERS = [
    ("A1", "customer-1", "kettle", "80"),
    ("A2", "customer-1", "bicycle", "450"),
    ("B1", "customer-2", "lamp", "35"),
]


class Shop:
    def __init__(self, path):
        self.path = path
        self.sql("create table if not exists orders(order_id primary key, customer, item, total)")
        self.sql("create table if not exists refunds(key primary key, order_id, amount)")
        for order in ORDERS:
            self.sql("insert or ignore into orders values (?, ?, ?, ?)", *order)

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as db, db:
            return db.execute(statement, values).fetchall()


@tool(effect="read")
def get_order(order_id: str, context: ToolContext) -> dict:
    """Look up an order by its id, such as A1."""
    for _, customer, item, total in context.deps.sql("select * from orders where order_id = ?", order_id):
        return {"order_id": order_id, "customer": customer, "item": item, "total": Decimal(total)}
    raise ToolError("There is no such order.")


def was_refunded(context: ToolContext, **_) -> Resolve:
    """After a crash, the idempotency key tells whether the money left."""
    return Resolve(done=bool(context.deps.sql("select 1 from refunds where key = ?", context.key)), result="refunded")


@tool(reconcile=was_refunded)
def refund(order_id: str, amount: Decimal, context: ToolContext) -> str:
    """Pay money back on an order."""
    context.deps.sql("insert into refunds values (?, ?, ?)", context.key, order_id, str(amount))
    return "refunded"
