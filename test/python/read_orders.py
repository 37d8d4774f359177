"""Reads all of the benchmark's Iceberg table five times, and prints the seconds and the totals of each read.

Arguments: pyiceberg or polars, and the URL of the table.
"""
import sys
import time

import polars

from lake import table


def by_pyiceberg(location):
    return table(location).scan().to_arrow()


def by_polars(location):
    """pyiceberg only lists the files. Polars reads them, and applies the deletes."""
    return polars.scan_iceberg(table(location), reader_override="native").collect()


reader, location = sys.argv[1:]
for _ in range(5):
    start = time.perf_counter()
    rows = {"pyiceberg": by_pyiceberg, "polars": by_polars}[reader](location)
    seconds = time.perf_counter() - start
    rows = polars.DataFrame(rows.select(["id", "amount"]))
    print(seconds, f"{len(rows)}|{rows['id'].sum()}|{rows['amount'].sum()}")
