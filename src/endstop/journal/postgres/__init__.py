"""The journal in PostgreSQL, for many machines. psycopg is imported at the first connection."""

from endstop.journal.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
