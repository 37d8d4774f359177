"""Reads Iceberg tables with pyiceberg for the tests.

Each line of input is a Python expression as a JSON string, and is answered by one line of JSON.
One process serves a whole test, since importing takes a second.
"""
import datetime
import json
import math
import os
import shutil
import sys
import time
import traceback

import pyarrow
import pyarrow.compute
import pyarrow.parquet
from pyiceberg.catalog import load_catalog
from pyiceberg.io import load_file_io
from pyiceberg.table import StaticTable

properties = {}


def use_s3(endpoint, key, secret):
    properties.update({"s3.endpoint": endpoint, "s3.access-key-id": key, "s3.secret-access-key": secret, "s3.region": "us-east-1"})


def table(location):
    """By version-hint.text."""
    with load_file_io(properties, location).new_input(location + "/metadata/version-hint.text").open() as hint:
        return StaticTable.from_metadata(f"{location}/metadata/v{int(hint.read())}.metadata.json", properties)


def catalog(**options):
    return load_catalog("incsync", **options, **properties)


def plain(value):
    """As PostgreSQL reads it from JSON."""
    if isinstance(value, list):
        return [plain(element) for element in value]
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def rows(of, **options):
    return json.dumps([{name: plain(value) for name, value in row.items()} for row in of.scan(**options).to_arrow().to_pylist()])


def fields(of):
    return ", ".join(f"{field.field_id} {field.name} {field.field_type}" for field in of.schema().fields)


def files_of(of, snapshot):
    manifests = snapshot.manifests(of.io)
    entries = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(of.io)]
    return [snapshot.manifest_list] + [manifest.manifest_path for manifest in manifests] + [entry.data_file.file_path for entry in entries]


def needed_files(of):
    """The names of those that any of its snapshots has."""
    return sorted({os.path.basename(path) for snapshot in of.snapshots() for path in files_of(of, snapshot)})


def hazards_for_spark(of):
    """The columns that have what Iceberg's Java library misreads: a dictionary of fixed width, or bounds of a uuid."""
    found = set()
    for task in of.scan().plan_files():
        found |= {field.name for field in of.schema().fields if str(field.field_type) == "uuid" and field.field_id in task.file.lower_bounds}
        group = pyarrow.parquet.read_metadata(task.file.file_path.removeprefix("file://")).row_group(0)
        for column in map(group.column, range(group.num_columns)):
            if column.physical_type == "FIXED_LEN_BYTE_ARRAY" and (column.has_dictionary_page or column.statistics.has_min_max and column.statistics.logical_type.type == "UUID"):
                found.add(column.path_in_schema)
    return sorted(found)


def append(to, records):
    to.append(pyarrow.Table.from_pylist(records, schema=to.schema().as_arrow()))


def commit_beside(other, folder, change):
    """As a writer with a Hadoop catalog does, which pyiceberg has not: the change becomes the next version."""
    current = table("file://" + folder).metadata_location
    version = int(os.path.basename(current)[1:].split(".")[0]) + 1
    other.create_namespace_if_not_exists("other")
    change(other.register_table(f"other.v{version}", current))
    shutil.copy(other.load_table(f"other.v{version}").metadata_location.removeprefix("file://"), f"{folder}/metadata/v{version}.metadata.json")
    with open(f"{folder}/metadata/version-hint.text", "w") as hint:
        hint.write(str(version))


def seconds_to_read(location):
    """With the totals of the benchmark's rows."""
    start = time.perf_counter()
    read = table(location).scan().to_arrow()
    return [time.perf_counter() - start, f"{len(read)}|{pyarrow.compute.sum(read['id'])}|{pyarrow.compute.sum(read['amount'])}"]


def watch(location, check, stop_file):
    """Reads again and again. Returns the number of snapshots that it has seen, and those that fail the check."""
    seen = {}
    while not os.path.exists(stop_file):
        current = table(location)
        ids, balances = current.scan(selected_fields=("id", "balance")).to_arrow().to_pydict().values()
        seen[current.metadata.current_snapshot_id] = None if check(ids, balances) else f"{len(ids)} rows with the sum {sum(balances)}"
        time.sleep(0.1)
    return [len(seen), [fault for fault in seen.values() if fault]]


for line in sys.stdin:
    try:
        answer = {"value": eval(json.loads(line))}
    except Exception:
        answer = {"error": traceback.format_exc()}
    print(json.dumps(answer, default=str), flush=True)
