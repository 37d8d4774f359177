/*
 * What a manifest says of one file: its Avro schema, and the record with the file's bounds.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/uuid.h"

#include "common/document.h"
#include "common/list.h"
#include "dest/iceberg/lake.h"
#include "io/avro/avro.h"

/* As Iceberg's own writer, which leaves a wide table's other columns without. */
#define FIELDS_WITH_METRICS 100
#define LONGEST_BOUND 64

#define CONTENT_DATA 0
#define CONTENT_POSITION_DELETES 1

/* clang-format off */
#define MAP(id, name, key, value, type) AVRO_OPTIONAL(id, name, "{\"type\": \"array\", \"logicalType\": \"map\", \"items\": {\"type\": \"record\", \"name\": \"k" #key "_v" #value "\"," \
	" \"fields\": [" AVRO_FIELD(key, "key", "\"int\"") ", " AVRO_FIELD(value, "value", "\"" type "\"") "]}}")
#define LIST(id, name, element, type) AVRO_OPTIONAL(id, name, "{\"type\": \"array\", \"items\": \"" type "\", \"element-id\": " #element "}")

/* With the fields of the partition to fill in. */
#define ENTRY_SCHEMA "{\"type\": \"record\", \"name\": \"manifest_entry\", \"fields\": [" \
	AVRO_FIELD(0, "status", "\"int\"") ", " \
	AVRO_OPTIONAL(1, "snapshot_id", "\"long\"") ", " \
	AVRO_OPTIONAL(3, "sequence_number", "\"long\"") ", " \
	AVRO_OPTIONAL(4, "file_sequence_number", "\"long\"") ", " \
	AVRO_FIELD(2, "data_file", "{\"type\": \"record\", \"name\": \"r2\", \"fields\": [" \
		AVRO_FIELD(134, "content", "\"int\"") ", " \
		AVRO_FIELD(100, "file_path", "\"string\"") ", " \
		AVRO_FIELD(101, "file_format", "\"string\"") ", " \
		AVRO_FIELD(102, "partition", "{\"type\": \"record\", \"name\": \"r102\", \"fields\": [%s]}") ", " \
		AVRO_FIELD(103, "record_count", "\"long\"") ", " \
		AVRO_FIELD(104, "file_size_in_bytes", "\"long\"") ", " \
		MAP(108, "column_sizes", 117, 118, "long") ", " \
		MAP(109, "value_counts", 119, 120, "long") ", " \
		MAP(110, "null_value_counts", 121, 122, "long") ", " \
		MAP(137, "nan_value_counts", 138, 139, "long") ", " \
		MAP(125, "lower_bounds", 126, 127, "bytes") ", " \
		MAP(128, "upper_bounds", 129, 130, "bytes") ", " \
		AVRO_OPTIONAL(131, "key_metadata", "\"bytes\"") ", " \
		LIST(132, "split_offsets", 133, "long") ", " \
		LIST(135, "equality_ids", 136, "int") ", " \
		AVRO_OPTIONAL(140, "sort_order_id", "\"int\"") "]}") "]}"
/* clang-format on */

/* In the order of that schema. */
typedef enum Metric
{
	COLUMN_SIZES,
	VALUE_COUNTS,
	NULL_COUNTS,
	NAN_COUNTS,
	LOWER_BOUNDS,
	UPPER_BOUNDS,
	METRIC_COUNT
} Metric;

#define FIELDS_AFTER_METRICS 4

typedef struct Metrics
{
	StringInfoData items[METRIC_COUNT];
	int counts[METRIC_COUNT];
} Metrics;

static char *
avro_type(const FileColumn *type, int id)
{
	static char *const types[] = {
		[VALUE_BOOL] = "\"boolean\"",
		[VALUE_INT32] = "\"int\"",
		[VALUE_INT64] = "\"long\"",
		[VALUE_DATE] = "{\"type\": \"int\", \"logicalType\": \"date\"}",
		[VALUE_TIME] = "{\"type\": \"long\", \"logicalType\": \"time-micros\"}",
		[VALUE_TIMESTAMP] =
			"{\"type\": \"long\", \"logicalType\": \"timestamp-micros\", \"adjust-to-utc\": false}",
		[VALUE_TIMESTAMPTZ] =
			"{\"type\": \"long\", \"logicalType\": \"timestamp-micros\", \"adjust-to-utc\": true}",
		[VALUE_BYTES] = "\"bytes\"",
		[VALUE_STRING] = "\"string\""};

	if (type->kind == VALUE_UUID)
		return psprintf(
			"{\"type\": \"fixed\", \"name\": \"uuid_%d\", \"size\": %d, \"logicalType\": \"uuid\"}",
			id, UUID_LEN);
	if (type->kind == VALUE_DECIMAL)
		return psprintf(
			"{\"type\": \"fixed\", \"name\": \"decimal_%d\", \"size\": %d, \"logicalType\": \"decimal\", \"precision\": %d, \"scale\": %d}",
			id, decimal_bytes(type->precision), type->precision, type->scale);
	return types[type->kind];
}

/* Readers go by the id, so any name will do that Avro allows. */
static const char *
avro_name(const PartitionField *field)
{
	const char *name = field->name;

	return name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789")] ==
					   '\0' &&
				   !isdigit((unsigned char) name[0])
			   ? name
			   : psprintf("_partition_%d", field->id);
}

char *
manifest_schema(const Layout *layout)
{
	List *fields = NIL;

	foreach_ptr (const PartitionField, field, layout->partitioning)
	{
		FileColumn type = partition_type(layout, field);

		fields = lappend(
			fields,
			psprintf(
				"{\"name\": \"%s\", \"type\": [\"null\", %s], \"default\": null, \"field-id\": %d}",
				avro_name(field), avro_type(&type, field->id), field->id));
	}
	return psprintf(ENTRY_SCHEMA, join_strings(fields, ", "));
}

static void
append_partition(StringInfo out, const Layout *layout, Bytes partition)
{
	foreach_ptr (const PartitionField, field, layout->partitioning)
	{
		FileColumn type = partition_type(layout, field);
		int width = type.kind == VALUE_DECIMAL ? decimal_bytes(type.precision) : UUID_LEN;
		Cell cell = cell_take(&partition);

		avro_presence(out, cell.data != NULL);
		if (cell.data == NULL)
			continue;
		if (type.kind == VALUE_BOOL)
			appendStringInfoChar(out, cell.data[0]);
		else if (kind_is_number(type.kind))
			avro_number(out, cell_number(cell));
		else if (type.kind == VALUE_DECIMAL || type.kind == VALUE_UUID)
			appendBinaryStringInfo(out, cell.data + cell.length - width, width);
		else
			avro_bytes(out, cell);
	}
}

Bytes
bound_of_cell(const FileColumn *type, Cell cell)
{
	if (type->kind == VALUE_DECIMAL)
		return decimal_shortened(cell);
	if (type->kind == VALUE_FLOAT)
		cell = cell_of_number(cell_float_bits(cell), palloc(sizeof(CellRoom)));
	if (type->kind == VALUE_BOOL || type->kind == VALUE_INT32 || type->kind == VALUE_DATE ||
		type->kind == VALUE_FLOAT)
		cell.length = type->kind == VALUE_BOOL ? 1 : sizeof(int32);
	return cell;
}

/* A prefix is below the value.  One above it ends in a higher character, if that can be ASCII; or
 * else is NULL. */
static Bytes
shortened_bound(Bytes bound, bool is_text, bool is_upper)
{
	char *cut = memcpy(palloc(LONGEST_BOUND), bound.data, LONGEST_BOUND);
	int length = is_text ? pg_encoding_mbcliplen(PG_UTF8, bound.data, bound.length, LONGEST_BOUND)
						 : LONGEST_BOUND;

	if (!is_upper)
		return (Bytes){cut, length};
	while (length > 0 && (uint8) cut[length - 1] >= 0x7F)
		length--;
	if (length == 0)
		return (Bytes){0};
	cut[length - 1]++;
	return (Bytes){cut, length};
}

static StringInfo
add_metric(Metrics *metrics, Metric metric, const Field *field)
{
	metrics->counts[metric]++;
	avro_number(&metrics->items[metric], field->id);
	return &metrics->items[metric];
}

/* A reader finds the files that a delete file is for by the whole bounds of its paths. */
static void
add_bound(Metrics *metrics, Metric metric, const Field *field, const StringInfoData *stored,
		  bool may_shorten)
{
	ParquetField physical = parquet_field_of(&field->type, field->name);
	CellRoom room;
	Cell cell = cell_of_stored(&field->type, &physical, bytes_of_buffer(stored), &room);
	Bytes bound;

	if (kind_is_float(field->type.kind) && cell_double(cell) == 0)
		cell = cell_of_double(metric == LOWER_BOUNDS ? -0.0 : 0.0, &room);
	bound = bound_of_cell(&field->type, cell);
	if (may_shorten && bound.length > LONGEST_BOUND)
		bound = shortened_bound(bound, field->type.kind == VALUE_STRING, metric == UPPER_BOUNDS);
	if (bound.data != NULL)
		avro_bytes(add_metric(metrics, metric, field), bound);
}

static void
add_field(Metrics *metrics, const LakeFile *file, const Field *field, const ParquetSummary *summary)
{
	avro_number(add_metric(metrics, COLUMN_SIZES, field), summary->bytes);
	avro_number(add_metric(metrics, VALUE_COUNTS, field), file->rows);
	avro_number(add_metric(metrics, NULL_COUNTS, field), summary->nulls);
	if (summary->has_nan)
		return;
	if (kind_is_float(field->type.kind))
		avro_number(add_metric(metrics, NAN_COUNTS, field), 0);
	if (!summary->has_values)
		return;
	add_bound(metrics, LOWER_BOUNDS, field, &summary->smallest, file->kind == LAKE_DATA);
	add_bound(metrics, UPPER_BOUNDS, field, &summary->largest, file->kind == LAKE_DATA);
}

void
describe_file(const Lake *lake, LakeFile *file, const List *fields, const ParquetWriter *writer)
{
	StringInfo out = makeStringInfo();
	Metrics metrics = {0};
	MemoryContext context;

	avro_number(out, file->kind == LAKE_DATA ? CONTENT_DATA : CONTENT_POSITION_DELETES);
	avro_string(out, lake_file_url(lake, file));
	avro_string(out, "PARQUET");
	append_partition(out, lake->layout, file->partition);
	avro_number(out, file->rows);
	avro_number(out, file->bytes);

	for (Metric metric = 0; metric < METRIC_COUNT; metric++)
		initStringInfo(&metrics.items[metric]);
	foreach_ptr (const Field, field, fields)
		if (!field->type.is_list && foreach_current_index(field) < FIELDS_WITH_METRICS)
			add_field(&metrics, file, field, parquet_summary(writer, foreach_current_index(field)));
	for (Metric metric = 0; metric < METRIC_COUNT; metric++)
	{
		avro_presence(out, true);
		avro_array(out, metrics.counts[metric], bytes_of_buffer(&metrics.items[metric]));
	}
	for (int i = 0; i < FIELDS_AFTER_METRICS; i++)
		avro_presence(out, false);

	context = MemoryContextSwitchTo(lake->memory);
	file->entry = bytes_copy(bytes_of_buffer(out));
	MemoryContextSwitchTo(context);
}
