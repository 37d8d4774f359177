"""The benchmark's peer: copies its table to a new Iceberg table, and prints the seconds after its imports.

Arguments: fetch or copy, a connection string and a folder.
"""
import io
import sys
import time

import psycopg
import pyarrow
import pyarrow.csv
from pyiceberg.catalog import load_catalog

BATCH_ROWS = 200_000
moment = pyarrow.timestamp("us", "UTC")
text = pyarrow.string()
schema = pyarrow.schema(dict(id=pyarrow.int64(), customer_id=pyarrow.int32(), status=text, amount=pyarrow.decimal128(12, 2), note=text,
                             token=text, attrs=text, paid=pyarrow.bool_(), created_at=moment, updated_at=moment))
query = "SELECT id, customer_id, status, amount, note, token::text, attrs::text, paid, created_at, updated_at FROM orders"


def fetch(connection):
    """As most programs do it: rows from a cursor."""
    with connection.cursor("orders", binary=True) as cursor:
        cursor.execute(query)
        while rows := cursor.fetchmany(BATCH_ROWS):
            yield pyarrow.table(list(zip(*rows)), schema=schema)


def copy(connection):
    """The fastest way found: all of COPY's CSV in memory, for Arrow to parse."""
    csv = io.BytesIO()
    with connection.cursor().copy(f"COPY ({query}) TO STDOUT CSV") as chunks:
        for chunk in chunks:
            csv.write(chunk)
    yield pyarrow.csv.read_csv(pyarrow.py_buffer(csv.getbuffer()), pyarrow.csv.ReadOptions(column_names=schema.names),
                               convert_options=pyarrow.csv.ConvertOptions(column_types=schema, true_values=["t"], false_values=["f"]))


method, conninfo, folder = sys.argv[1:]
start = time.perf_counter()
catalog = load_catalog("peer", type="sql", uri="sqlite://", warehouse="file://" + folder)
catalog.create_namespace("shop")
orders = catalog.create_table("shop.orders", schema)
with psycopg.connect(conninfo) as source, orders.transaction() as transaction:
    for batch in {"fetch": fetch, "copy": copy}[method](source):
        transaction.append(batch)
print(time.perf_counter() - start, orders.current_snapshot().summary["total-records"])
