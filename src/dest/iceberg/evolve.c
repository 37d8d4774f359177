/*
 * The layout that a table needs for the stream's columns as they now are.
 *
 * A column keeps its field through a rename, since the source's table tells it by its number. Where
 * that is not known, as behind a query or a transform, only the name counts.  A field is widened
 * where Iceberg allows that.  Any other type needs a new field, which gets the values of the old
 * one when all files are written again.  So does a new mask.
 */
#include "postgres.h"

#include "common/list.h"
#include "dest/iceberg/layout.h"
#include "run/metadata.h"
#include "source/mask.h"

#define STAMP_PREFIX "_incsync_"
#define DIGITS_IN_A_LONG 18

static Oid
numbering_table(const StreamPlan *plan)
{
	return plan->transform == NULL && !plan->table->is_query ? plan->table->oid : InvalidOid;
}

static FileColumn
type_in_table(const FileColumn *column)
{
	return (FileColumn){column->kind == VALUE_INT16	 ? VALUE_INT32
						: column->kind == VALUE_JSON ? VALUE_STRING
													 : column->kind,
						column->is_list, column->precision, column->scale};
}

static char *
describe_mask(const SourceColumn *origin)
{
	const Mask *mask = origin ? origin->mask : NULL;

	return mask ? psprintf("%s%s", mask_kind_name(mask->kind), mask->constant ? mask->constant : "")
				: NULL;
}

static List *
wanted_fields(const Export *export)
{
	const RowShape *shape = &export->schema->shape;
	List *fields = NIL;

	for (int column = 0; column < shape->columns->natts; column++)
	{
		const SourceColumn *output =
			column < shape->nread ? list_nth(export->outputs, column) : NULL;
		const SourceColumn *origin = output ? plan_origin(export->plan, output->name) : NULL;
		Field *field = palloc(sizeof(Field));

		*field = (Field){.name = shape_column_name(shape, column),
						 type_in_table(&export->schema->columns[column]),
						 output && OidIsValid(numbering_table(export->plan)) ? output->number : 0,
						 describe_mask(origin),
						 output != NULL,
						 column,
						 .masked_by = origin};
		fields = lappend(fields, field);
	}
	return fields;
}

static bool
go_by_number(const Field *field, const Field *stored, bool is_same_table)
{
	return is_same_table && field->number > 0 && stored->number > 0;
}

/* Of two aliases of one column, the one that has kept its name comes first. */
static Field *
find_stored(const List *stored_fields, const Field *field, bool is_same_table, bool may_be_renamed)
{
	foreach_ptr (Field, stored, stored_fields)
		if (go_by_number(field, stored, is_same_table)
				? field->number == stored->number &&
					  (may_be_renamed || same_text(field->name, stored->name))
				: same_text(field->name, stored->name))
			return stored;
	return NULL;
}

static bool
are_both(const FileColumn *left, const FileColumn *right, ValueKind narrow, ValueKind wide)
{
	return (left->kind == narrow || left->kind == wide) &&
		   (right->kind == narrow || right->kind == wide);
}

/* Makes the type hold the stored values too, if it can.  Returns whether the files may stay. */
static bool
widen(FileColumn *type, const FileColumn *stored)
{
	if (type->is_list != stored->is_list)
		return false;
	if (are_both(type, stored, VALUE_INT32, VALUE_INT64) ||
		are_both(type, stored, VALUE_FLOAT, VALUE_DOUBLE))
		type->kind = Max(type->kind, stored->kind);
	else if (type->kind != stored->kind)
		return false;
	else if (type->kind == VALUE_DECIMAL)
	{
		int scale = Max(type->scale, stored->scale);
		int precision =
			Max(type->precision - type->scale, stored->precision - stored->scale) + scale;

		if (precision > MAX_DECIMAL_DIGITS)
			return false;
		*type = (FileColumn){VALUE_DECIMAL, type->is_list, precision, scale};
		return scale == stored->scale;
	}
	return true;
}

static void
succeed(Field *field, const Field *stored, bool keeps_values)
{
	bool files_fit = widen(&field->type, &stored->type);
	bool hides_more = field->mask != NULL &&
					  (column_is_hashed(field->masked_by) ? stored->mask == NULL
														  : !same_text(field->mask, stored->mask));

	if (files_fit)
	{
		field->id = stored->id;
		field->element_id = stored->element_id;
	}

	/* What a mask has made of a value is not worth converting. */
	if (hides_more || (!files_fit && keeps_values && stored->mask == NULL))
		field->predecessor = stored;
	if (!hides_more)
		field->masked_by = NULL;
}

/* Returns the stored fields that are left over. */
static List *
match_fields(const Layout *planned, const Layout *stored, bool keeps_values)
{
	bool is_same_table = OidIsValid(planned->table) && planned->table == stored->table;
	List *left = list_copy(stored->fields);
	List *unmatched = list_copy(planned->fields);

	for (int may_be_renamed = 0; may_be_renamed <= 1; may_be_renamed++)
		foreach_ptr (Field, field, unmatched)
		{
			Field *found = find_stored(left, field, is_same_table, may_be_renamed);

			if (found == NULL)
				continue;
			succeed(field, found, keeps_values);
			left = list_delete_ptr(left, found);
			unmatched = foreach_delete_current(unmatched, field);
		}
	return left;
}

static int
find_by_name(const Layout *layout, const char *name)
{
	foreach_ptr (const Field, field, layout->fields)
		if (strcmp(field->name, name) == 0)
			return foreach_current_index(field);
	return -1;
}

/* A stream that does not follow its source still has a column that is gone there. */
static void
keep_lost_fields(Layout *planned, const Stream *stream, const List *left)
{
	foreach_ptr (const Field, stored, left)
	{
		Field *field;

		if (find_by_name(planned, stored->name) >= 0 ||
			!(names_contain(stream->source_columns, stored->name) ||
			  (!stored->is_copied &&
			   strncmp(stored->name, STAMP_PREFIX, strlen(STAMP_PREFIX)) == 0)))
			continue;
		field = memcpy(palloc(sizeof(Field)), stored, sizeof(Field));
		field->is_copied = false;
		planned->fields = lappend(planned->fields, field);
	}
}

static void
number_new_fields(Layout *layout)
{
	foreach_ptr (Field, field, layout->fields)
		if (field->id == 0)
			field->id = ++layout->last_field_id;
	foreach_ptr (Field, field, layout->fields)
		if (field->type.is_list && field->element_id == 0)
			field->element_id = ++layout->last_field_id;
}

Layout *
layout_plan(const Export *export, const Layout *stored, bool keeps_values)
{
	const Stream *stream = export->plan->stream;
	Layout *planned = memcpy(palloc(sizeof(Layout)), stored, sizeof(Layout));

	planned->table = numbering_table(export->plan);
	planned->fields = wanted_fields(export);
	keep_lost_fields(planned, stream, match_fields(planned, stored, keeps_values));
	number_new_fields(planned);

	/* The columns of the shape come first, and in its order. */
	planned->key = stream->key_columns ? export->schema->shape.key : NIL;
	planned->partitioning = partitioning_plan(stream, stored, planned);
	return planned;
}

bool
layout_has_column(const Layout *stored, const StreamPlan *plan, const char *name)
{
	const SourceColumn *output = source_column_find(plan->output, name);

	return output != NULL &&
		   find_stored(stored->fields, &(Field){.name = output->name, .number = output->number},
					   OidIsValid(stored->table) && stored->table == numbering_table(plan),
					   true) != NULL;
}

static List *
key_ids(const Layout *layout)
{
	List *ids = NIL;

	foreach_int (index, layout->key)
		ids = lappend_int(ids, layout_field(layout, index)->id);
	return ids;
}

static bool
copies_field(const Layout *layout, int id)
{
	foreach_ptr (const Field, field, layout->fields)
		if (field->id == id)
			return field->is_copied;
	return false;
}

/* Files may keep the narrower values, but pyiceberg and Trino then fail on their bounds. */
static bool
has_wider_values(const Layout *stored, const Field *field)
{
	foreach_ptr (const Field, before, stored->fields)
		if (before->id == field->id)
			return before->type.kind != field->type.kind ||
				   (before->type.precision <= DIGITS_IN_A_LONG &&
					field->type.precision > DIGITS_IN_A_LONG);
	return false;
}

/* A manifest has its partitions' values in their types. */
static char *
describe_partitions(const Layout *layout)
{
	List *parts = list_make1(layout_spec_fields_json(layout));

	foreach_ptr (const PartitionField, field, layout->partitioning)
	{
		FileColumn type = partition_type(layout, field);

		parts = lappend(parts, iceberg_type_name(&type));
	}
	return join_strings(parts, " ");
}

LayoutChange
layout_compare(const Layout *stored, const Layout *planned)
{
	LayoutChange change = {
		.needs_rewrite = !same_text(describe_partitions(stored), describe_partitions(planned)),
		.needs_index = !equal(key_ids(stored), key_ids(planned))};

	foreach_ptr (const Field, field, planned->fields)
		change.needs_rewrite |= field->predecessor != NULL || has_wider_values(stored, field);

	/* A row's hash is of the values that are copied. */
	foreach_ptr (const Field, field, stored->fields)
		change.needs_index |= field->is_copied != copies_field(planned, field->id);
	change.is_visible =
		change.needs_rewrite || !same_text(layout_schema_json(stored), layout_schema_json(planned));
	return change;
}
