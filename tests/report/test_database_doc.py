import re
import sqlite3
from contextlib import closing
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs" / "database.md").read_text()


def test_the_manual_names_every_column_and_no_other(run):
    sections = re.findall(r"### `(\w+)`(.*?)(?=\n#|\Z)", MANUAL, re.DOTALL)
    documented = {(table, column) for table, text in sections for column in re.findall(r"\n\| `(\w+)` \|", text)}
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    with closing(sqlite3.connect(run / "study.db")) as database:
        assert documented == set(database.execute(columns))


def test_its_queries_find_rows(run):
    queries = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    assert queries
    with closing(sqlite3.connect(run / "study.db")) as database:
        for query in queries:
            assert None not in database.execute(query).fetchone()
