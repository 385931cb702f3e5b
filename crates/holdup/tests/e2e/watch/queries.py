"""Runs the SQL of docs/fleet.md, and prints the answers as JSON.

    ask FOLDER QUERY...       other queries over the page's views, in DuckDB
    duckdb FOLDER DEPLOY      the page's queries, with a deploy at that many seconds since 1970
    spark FOLDER DEPLOY       the same in Spark
    compact FOLDER TO         the page's compaction
    simulate SEED FOLDER N    a compacted day of N hosts, made from the causes in SEED
"""

import json
import re
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

PAGE = Path(__file__).parents[5] / "docs/fleet.md"
QUERIES = {
    "top": "The top causes",
    "differ": "The hosts that differ",
    "deploy": "What changed",
    "loss": "What each host",
}
DEPLOY = "2026-01-15 12:00:00"


def block(title):
    """The page's block of SQL whose opening comment starts with these words."""
    blocks = re.findall(r"```sql\n(.*?)```", PAGE.read_text(), re.DOTALL)
    [found] = [text for text in blocks if text.startswith(f"-- {title}")]
    return found


def views(engine, folder):
    text = block(engine).replace("/data/app", folder) + block("Both engines")
    return [statement for statement in text.split(";") if statement.strip()]


def queries(deploy):
    moment = datetime.fromtimestamp(float(deploy), UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    return {name: block(title).replace(DEPLOY, moment) for name, title in QUERIES.items()}


def duckdb_over(folder):
    import duckdb

    connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    for statement in views("DuckDB", folder):
        connection.execute(statement)
    return connection


def rows(connection, query):
    result = connection.execute(query)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row)) for row in result.fetchall()]


def ask(folder, *wanted):
    connection = duckdb_over(folder)
    return [rows(connection, query) for query in wanted]


def timed(wanted, run):
    answers = {"seconds": {}}
    for name, query in wanted.items():
        started = time.monotonic()
        answers[name] = run(query)
        answers["seconds"][name] = round(time.monotonic() - started, 1)
    return answers


def in_duckdb(folder, deploy):
    connection, wanted = duckdb_over(folder), queries(deploy)
    return timed(wanted, lambda query: rows(connection, query))


def compact(folder, to):
    return rows(duckdb_over(folder), block("One file").replace("/data/daily", to))


def in_spark(folder, deploy):
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.sql.shuffle.partitions": "8",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    for statement in views("Spark", folder):
        spark.sql(statement)
    answers = timed(queries(deploy), lambda query: [row.asDict() for row in spark.sql(query).collect()])
    spark.stop()
    return answers


def simulate(seed, folder, hosts):
    """Each host has the seed's causes in each minute, within a fifth of their time.

    Only the middle host has plant_behind, and plant_sleep comes with a deploy at noon.
    """
    connection, hosts = duckdb_over(seed), int(hosts)
    connection.execute("""
        CREATE TABLE seed AS
        SELECT * EXCLUDE (place) FROM (
            SELECT * REPLACE (sum(ns) OVER same AS ns), row_number() OVER same AS place FROM causes
            WHERE ns > 0 WINDOW same AS (PARTITION BY via, kind, detail, function, by_comm))
        WHERE place = 1 ORDER BY ns DESC, function LIMIT 10""")
    planted, count = f"web-{hosts // 2}", 0
    for host in (f"web-{number}" for number in range(hosts)):
        day = Path(folder, f"host={host}", f"date={DEPLOY[:10]}")
        day.mkdir(parents=True)
        [(written,)] = connection.execute(f"""
            COPY (
                SELECT seed.* REPLACE (
                    minute AS time, '{host}' AS host, 60000000000 AS period_ns,
                    CAST(ns * (0.8 + hash(minute, '{host}', ns) % 400 / 1000) AS BIGINT) AS ns)
                FROM seed, range(TIMESTAMPTZ '{DEPLOY[:10]}', TIMESTAMPTZ '{DEPLOY[:10]}' + INTERVAL 1 DAY,
                                 INTERVAL 1 MINUTE) AS minutes(minute)
                WHERE CASE function WHEN 'plant_behind' THEN '{host}' = '{planted}'
                      WHEN 'plant_sleep' THEN minute >= TIMESTAMPTZ '{DEPLOY}' ELSE true END
            ) TO '{day}/day.parquet' (COMPRESSION zstd)""").fetchall()
        count += written
    noon = datetime.fromisoformat(DEPLOY).replace(tzinfo=UTC).timestamp()
    size = sum(path.stat().st_size for path in Path(folder).rglob("*.parquet"))
    return {"planted": planted, "deploy": noon, "rows": count, "bytes": size}


ACTIONS = {"ask": ask, "duckdb": in_duckdb, "spark": in_spark, "compact": compact, "simulate": simulate}
print(json.dumps(ACTIONS[sys.argv[1]](*sys.argv[2:]), default=float))
