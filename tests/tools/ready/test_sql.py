import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from endstop import Agent, ToolError, UsageError
from endstop.testing import FunctionModel, call
from endstop.tools.ready import sql_tools

SHOP = "shop #1?.db"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


@pytest.fixture
def query():
    with closing(sqlite3.connect(SHOP)) as connection:
        connection.executescript("""
            CREATE TABLE Orders (id INTEGER PRIMARY KEY, name TEXT, total REAL, scan BLOB);
            CREATE INDEX by_name ON Orders (name);
            CREATE TABLE staff (name TEXT, salary INTEGER);
            CREATE VIRTUAL TABLE memos USING fts5 (name);
            CREATE VIEW pay AS SELECT * FROM staff;
            CREATE VIEW large AS SELECT id FROM Orders WHERE total > 10;
            INSERT INTO Orders VALUES (1, 'a', 19.99, x'0001'), (2, 'b', 5, NULL);
            INSERT INTO staff VALUES ('a', 100);
        """)
    return sql_tools(SHOP, tables=["Orders", "large"], max_rows=3, max_bytes=200, timeout=0.3)[1]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("select total, scan from orders where name = 'a';", [[19.99, "<2 bytes>"]]),
        ("-- a comment\nSELECT count(*) FROM ORDERS", [[2]]),
        ("WITH few AS (SELECT id FROM Orders LIMIT 1) SELECT count(*) FROM few", [[1]]),
        ("SELECT id FROM large JOIN Orders USING (id)", [[1]]),
        ("SELECT value FROM json_each('[7]')", [[7]]),
    ],
)
def test_queries(query, text, rows):
    assert query(text)["rows"] == rows


@pytest.mark.parametrize(
    "text",
    ["DELETE FROM Orders", "UPDATE Orders SET total = 0 RETURNING id", "DROP TABLE Orders",
     "SELECT 1; DELETE FROM Orders", "SELECT id FROM Orders JOIN memos USING (name)", "SELECT * FROM memos",
     "WITH x AS (SELECT 1) INSERT INTO Orders (id) VALUES (3)", "CREATE TEMP TABLE t (a)", "ATTACH 'other.db' AS other",
     "VACUUM INTO 'copy.db'", "PRAGMA query_only = OFF", "COMMIT", "REINDEX", "SELECT load_extension('absent')",
     "SELECT * FROM staff", "SELECT count(*) FROM STAFF", "SELECT * FROM pay", "SELECT sql FROM sqlite_master",
     "SELECT id FROM Orders JOIN staff USING (name)", "SELECT id FROM Orders NATURAL JOIN staff",
     "WITH Orders AS (SELECT salary FROM staff) SELECT * FROM Orders", "SELECT * FROM pragma_table_info('staff')",
     "SELECT count(*) FROM dbstat", "SELECT zeroblob(2000000)", "SELECT '" + "x" * 20_000 + "'",
     "", "SELEC", "\0", "\ud800"],
    ids=lambda text: ascii(text[:40]),
)  # fmt: skip
def test_anything_but_a_select_of_the_listed_tables_is_refused(query, text):
    before = Path(SHOP).read_bytes()
    with pytest.raises(ToolError):
        query(text)
    assert ([path.name for path in Path().iterdir()], Path(SHOP).read_bytes()) == ([SHOP], before)


def test_refusals_say_why(query):
    for text, message in [("SELECT * FROM staff", "'staff' is out of reach"), ("DELETE FROM Orders", "one SELECT")]:
        with pytest.raises(ToolError, match=message):
            query(text)


def test_rows_bytes_and_time_are_limited(query):
    assert query(ENDLESS + "SELECT i FROM n") == {"columns": ["i"], "rows": [[1], [2], [3]], "truncated": True}
    wide = query(ENDLESS + "SELECT hex(zeroblob(60)) FROM n")
    assert (len(wide["rows"]), wide["truncated"]) == (1, True)
    with pytest.raises(ToolError, match=r"more than 0\.3 seconds"):
        query(ENDLESS + "SELECT count(*) FROM n")


def test_the_schema_shows_only_what_can_be_read(query):
    assert list(sql_tools(SHOP, tables=["Orders"])[0]()) == ["Orders"]
    assert sql_tools(SHOP)[1]("SELECT salary FROM pay")["rows"] == [[100]]


def test_an_agent_passes_parameters(query):
    asked = call("sql_query", query="SELECT id FROM Orders WHERE name = ?", parameters=["b"])
    model = FunctionModel(lambda said: said[-1].text if said[-1].role == "tool" else asked)
    assert Agent(model, tools=[query]).run_sync("go").value == '{"columns":["id"],"rows":[[2]],"truncated":false}'


def test_bad_settings(query):
    Path("notes.txt").write_text("not a database, " * 20)
    for path, options, message in [
        ("absent.db", {}, "none at"),
        ("notes.txt", {}, "Cannot read"),
        (SHOP, {"tables": ["Order"]}, "Did you mean 'Orders'"),
        (SHOP, {"max_rows": 0}, "above 0"),
    ]:
        with pytest.raises(UsageError, match=message):
            sql_tools(path, **options)
