/*
 * Option partition_by, and the partition that a row is in.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "common/string.h"
#include "port/pg_bitutils.h"
#include "utils/builtins.h"
#include "utils/datetime.h"

#include "common/list.h"
#include "dest/iceberg/layout.h"
#include "run/failure.h"
#include "run/metadata.h"

#define MOST_TERMS 16
#define MOST_BUCKETS 100000
#define EPOCH_YEAR 1970

static const char *const transform_names[] = {
	[BY_IDENTITY] = "identity", [BY_YEAR] = "year", [BY_MONTH] = "month",
	[BY_DAY] = "day",			[BY_HOUR] = "hour", [BY_BUCKET] = "bucket"};

static void report_invalid_term(const char *term) __attribute__((noreturn));

static void
report_invalid_term(const char *term)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		 errmsg("invalid term in option partition_by: %s", term),
		 errhint(
			 "Give up to %d of: a column, year(column), month(column), day(column), hour(column), or bucket(count, column) with a count of up to %d.",
			 MOST_TERMS, MOST_BUCKETS)));
	pg_unreachable();
}

/* Spark says days(c), and Trino day(c). */
static PartitionTransform
transform_as_typed(const char *typed, const char *term)
{
	for (PartitionTransform transform = 0; transform < lengthof(transform_names); transform++)
		if (pg_strcasecmp(typed, transform_names[transform]) == 0 ||
			pg_strcasecmp(typed, psprintf("%ss", transform_names[transform])) == 0)
			return transform;
	report_invalid_term(term);
}

static bool
is_count(const char *text)
{
	return text[0] != '\0' && text[strspn(text, "0123456789")] == '\0';
}

/* And they disagree on whether the count of buckets comes first. */
static PartitionField *
parse_term(char *term)
{
	size_t length = strcspn(term, "(\"");
	PartitionField *field = palloc0(sizeof(PartitionField));
	List *arguments = list_make1(term);

	if (term[length] == '(')
	{
		if (!pg_str_endswith(term, ")"))
			report_invalid_term(term);
		field->transform = transform_as_typed(trim_spaces(pnstrdup(term, length)), term);
		arguments =
			split_outside_quotes(pnstrdup(term + length + 1, strlen(term) - length - 2), ',');
	}
	foreach_ptr (char, argument, arguments)
		if (field->transform == BY_BUCKET && field->buckets == 0 && is_count(argument))
			field->buckets = (int) Min(strtol(argument, NULL, 10), MOST_BUCKETS + 1);
		else
			field->column = argument;
	if (field->column == NULL || field->column[0] == '\0' ||
		list_length(arguments) != 1 + (field->transform == BY_BUCKET) ||
		(field->transform == BY_BUCKET && (field->buckets < 1 || field->buckets > MOST_BUCKETS)))
		report_invalid_term(term);
	return field;
}

static List *
parse_terms(const char *typed)
{
	List *pieces = typed ? split_column_list(typed) : NIL;
	List *terms = NIL;

	for (int next = 0; next < list_length(pieces); next++)
	{
		char *term = list_nth(pieces, next);

		if (term[strcspn(term, "(\"")] == '(' && !pg_str_endswith(term, ")") &&
			next + 1 < list_length(pieces))
			term = psprintf("%s, %s", term, (char *) list_nth(pieces, ++next));
		if (term[0] != '\0')
			terms = lappend(terms, parse_term(term));
		if (list_length(terms) > MOST_TERMS)
			report_invalid_term(term);
	}
	return terms;
}

void
partition_by_check_syntax(const char *typed)
{
	(void) parse_terms(typed);
}

char *
partition_transform_name(const PartitionField *field)
{
	return field->transform == BY_BUCKET ? psprintf("bucket[%d]", field->buckets)
										 : pstrdup(transform_names[field->transform]);
}

FileColumn
partition_type(const Layout *layout, const PartitionField *field)
{
	return field->transform == BY_IDENTITY
			   ? layout_field(layout, field->source)->type
			   : (FileColumn){field->transform == BY_DAY ? VALUE_DATE : VALUE_INT32};
}

static List *
field_names(const Layout *layout)
{
	List *names = NIL;

	foreach_ptr (const Field, field, layout->fields)
		names = lappend(names, field->name);
	return names;
}

/* By its name, or else as the field that has had that name.  -1 if there is none. */
static int
find_source(const PartitionField *term, const Layout *stored, const Layout *planned)
{
	const char *name = find_typed_name(term->column, field_names(planned));
	int former_id = 0;

	foreach_ptr (const PartitionField, before, stored->partitioning)
		if (same_text(before->column, term->column))
			former_id = layout_field(stored, before->source)->id;
	foreach_ptr (const Field, field, planned->fields)
		if (name ? strcmp(field->name, name) == 0 : field->id == former_id)
			return foreach_current_index(field);
	return -1;
}

static void
require_fitting_source(const Stream *stream, const PartitionField *term, const Field *source)
{
	ValueKind kind = source->type.kind;
	bool is_instant = kind == VALUE_TIMESTAMP || kind == VALUE_TIMESTAMPTZ;
	bool fits = term->transform == BY_IDENTITY ? !kind_is_float(kind)
				: term->transform == BY_BUCKET
					? !kind_is_float(kind) && kind != VALUE_BOOL
					: is_instant || (kind == VALUE_DATE && term->transform != BY_HOUR);

	if (term->transform == BY_IDENTITY && kind == VALUE_UUID && !source->type.is_list)
		refuse_stream(stream,
					  psprintf("be partitioned by the identity of column \"%s\"", source->name),
					  "Spark fails on partitions that are uuids, or skips the wrong ones.",
					  "Partition by its bucket, or add uuid to option as_strings.");
	if (!fits || source->type.is_list || same_text(source->name, OP_COLUMN) ||
		same_text(source->name, SEQ_COLUMN))
		refuse_stream(stream,
					  psprintf("be partitioned by the %s of column \"%s\"",
							   transform_names[term->transform], source->name),
					  psprintf("Its type in the table is %s%s.",
							   source->type.is_list ? "a list of " : "",
							   iceberg_type_name(&source->type)),
					  "Choose another column or transform in option partition_by.");
}

static bool
are_alike(const PartitionField *left, const PartitionField *right)
{
	return left->transform == right->transform && left->buckets == right->buckets;
}

/* Readers refuse two that say the same, such as the month and the day of one column. */
static void
require_new_term(const Stream *stream, const PartitionField *term, const List *earlier)
{
	foreach_ptr (const PartitionField, other, earlier)
		if (other->source == term->source &&
			(other->transform == term->transform ||
			 (Min(other->transform, term->transform) > BY_IDENTITY &&
			  Max(other->transform, term->transform) < BY_BUCKET)))
			refuse_stream(stream, psprintf("be partitioned twice by column %s", term->column),
						  "A finer period has the coarser ones in it.",
						  "Keep one of the two in option partition_by.");
}

/* Iceberg's own library refuses a table where this does not hold for every spec that it has. */
static bool
may_have_name(const Layout *layout, const char *name, int source_id, bool is_identity)
{
	foreach_ptr (const Field, field, layout->fields)
		if (same_text(field->name, name))
			return is_identity && field->id == source_id;
	return true;
}

/* For one in the table's metadata. */
bool
partition_spec_fits(Document *spec, const Layout *layout)
{
	foreach_ptr (Document, term, document_objects(spec, "fields"))
	{
		int source_id = (int) document_integer(term, "source-id", 0);
		bool has_source = false;

		foreach_ptr (const Field, field, layout->fields)
			has_source |= field->id == source_id;
		if (!has_source || !may_have_name(layout, document_text(term, "name"), source_id,
										  same_text(document_text(term, "transform"),
													transform_names[BY_IDENTITY])))
			return false;
	}
	return true;
}

static void
name_term(PartitionField *term, const Layout *stored, const Layout *planned)
{
	const Field *source = layout_field(planned, term->source);

	term->name = term->transform == BY_IDENTITY
					 ? source->name
					 : psprintf("%s_%s", source->name, transform_names[term->transform]);
	while (term->transform != BY_IDENTITY && names_contain(field_names(planned), term->name))
		term->name = psprintf("%s_", term->name);
	foreach_ptr (const PartitionField, before, stored->partitioning)
		if (layout_field(stored, before->source)->id == source->id && are_alike(before, term))
		{
			term->id = before->id;
			if (may_have_name(planned, before->name, source->id, term->transform == BY_IDENTITY))
				term->name = before->name;
		}
}

/* A member passes over those of its group's terms whose columns its table lacks. */
List *
partitioning_plan(const Stream *stream, const Layout *stored, const Layout *planned)
{
	bool is_own =
		stream->group_id == 0 || names_contain(stream->overridden, option_name(OPT_PARTITION_BY));
	List *fields = NIL;

	foreach_ptr (PartitionField, term, parse_terms(stream_option(stream, OPT_PARTITION_BY)))
	{
		term->source = find_source(term, stored, planned);
		if (term->source < 0 && is_own)
			ereport(ERROR,
					(errcode(ERRCODE_UNDEFINED_COLUMN),
					 errmsg("option partition_by names column %s, which the stream does not write",
							term->column),
					 errhint("Change that option. The nearest column is %s.",
							 quote_identifier(nearest_name(term->column, field_names(planned))))));
		if (term->source < 0)
			continue;
		require_fitting_source(stream, term, layout_field(planned, term->source));
		require_new_term(stream, term, fields);
		name_term(term, stored, planned);
		fields = lappend(fields, term);
	}
	return fields;
}

static uint32
scramble(uint32 block)
{
	return pg_rotate_left32(block * 0xcc9e2d51, 15) * 0x1b873593;
}

/* MurmurHash3 for x86 with seed 0, of which PostgreSQL has only the last step. */
static uint32
murmur3(Bytes bytes)
{
	char tail[sizeof(uint32)] = {0};
	uint32 hash = 0;
	int done = 0;

	for (; done + (int) sizeof(tail) <= bytes.length; done += sizeof(tail))
		hash =
			pg_rotate_left32(
				hash ^ scramble((uint32) read_little_endian(bytes.data + done, sizeof(tail))), 13) *
				5 +
			0xe6546b64;
	memcpy(tail, bytes.data + done, bytes.length - done);
	return murmurhash32(hash ^ scramble((uint32) read_little_endian(tail, sizeof(tail))) ^
						(uint32) bytes.length);
}

static int64
divide_down(int64 number, int64 unit)
{
	return number / unit - (number % unit < 0);
}

/* Whole ones since 1970, in UTC. */
static int64
count_periods(PartitionTransform transform, ValueKind kind, int64 value)
{
	int64 days = kind == VALUE_DATE ? value : divide_down(value, USECS_PER_DAY);
	int year;
	int month;
	int day;

	if (transform == BY_HOUR && divide_down(value, USECS_PER_HOUR) > PG_INT32_MAX)
		ereport(ERROR, (errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
						errmsg("a timestamp is too late for a partition by hour")));
	if (transform == BY_HOUR || transform == BY_DAY)
		return transform == BY_DAY ? days : divide_down(value, USECS_PER_HOUR);
	j2date((int) (days + UNIX_EPOCH_JDATE), &year, &month, &day);
	return transform == BY_YEAR ? year - EPOCH_YEAR
								: (int64) (year - EPOCH_YEAR) * MONTHS_PER_YEAR + month - 1;
}

void
partition_of_row(const Layout *layout, const Cell *row, StringInfo out)
{
	foreach_ptr (const PartitionField, field, layout->partitioning)
	{
		ValueKind kind = layout_field(layout, field->source)->type.kind;
		Cell cell = row[field->source];
		CellRoom room;

		if (cell.data != NULL && field->transform == BY_BUCKET)
			cell = cell_of_number(
				(murmur3(kind == VALUE_DECIMAL ? decimal_shortened(cell) : cell) & PG_INT32_MAX) %
					field->buckets,
				&room);
		else if (cell.data != NULL && field->transform != BY_IDENTITY)
			cell = cell_of_number(count_periods(field->transform, kind, cell_number(cell)), &room);
		cell_append(out, cell);
	}
}
