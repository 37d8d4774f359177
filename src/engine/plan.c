/*
 * How a stream reads and writes, worked out from the tables as they are now.
 * All of it must run as the stream's owner.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"

#include "engine/plan.h"
#include "source/deparse.h"
#include "source/types.h"

StreamPlan *
plan_connect(const Stream *stream)
{
	StreamPlan *plan = palloc0(sizeof(StreamPlan));

	plan->stream = stream;
	plan->reader = reader_open(stream_option(stream, OPT_SOURCE),
							   option_bool(&stream->options, OPT_ROW_SECURITY));
	if (stream_option(stream, OPT_CURSOR_TIMEZONE) != NULL)
		plan->reader->writers_zone = stream_option(stream, OPT_CURSOR_TIMEZONE);
	return plan;
}

void
plan_describe_source(StreamPlan *plan)
{
	plan->table =
		source_table_describe(plan->reader, stream_option(plan->stream, OPT_SOURCE_TABLE));

	/* What a view computes, such as a day, should be what the source's users see. */
	plan->reader->uses_own_zone = plan->table->kind == RELKIND_VIEW;
}

/* The source's columns of the upsert key, leaving out any that it lacks. */
List *
plan_source_key(const StreamPlan *plan)
{
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, plan->stream->key_columns)
	{
		SourceColumn *column = source_column_find(plan->table, lfirst(cell));

		if (column != NULL)
			columns = lappend(columns, column);
	}
	return columns;
}

static List *
cursor_columns(const StreamPlan *plan)
{
	return plan->cursor->column ? list_make1(plan->cursor->column) : NIL;
}

void
plan_choose_cursor(StreamPlan *plan)
{
	List *ordered;
	ListCell *cell;

	plan->cursor = cursor_create(plan->reader, plan->table, &plan->stream->options);

	if (cursor_has_values(plan->cursor))
		plan->stamp = stamp_examine(plan->cursor);

	ordered = list_concat(plan_source_key(plan), cursor_columns(plan));
	if (plan->table->reads_foreign)
		foreach (cell, ordered)
			source_column_order_bytewise(lfirst(cell));
}

StreamPlan *
plan_open(const Stream *stream)
{
	StreamPlan *plan = plan_connect(stream);

	plan_describe_source(plan);
	plan_choose_cursor(plan);
	return plan;
}

void
plan_close(StreamPlan *plan)
{
	plan->reader->methods->close(plan->reader);
}

void
plan_check_not_own_source(const StreamPlan *plan)
{
	if (plan->reader->source == NULL && plan->stream->destination == plan->table->oid)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("stream \"%s\" would write to its own source table %s",
							   stream_name(plan->stream), plan->table->sql_name),
						errhint("Name another table as destination, or give a source.")));
}

/* A row that arrives is not deleted, so it clears the mark of a soft delete. */
void
plan_match_columns(const StreamPlan *plan, Target *target)
{
	target_match_columns(target,
						 lappend(source_column_names(plan->table->columns), DELETED_AT_COLUMN));
}

Target *
plan_open_target(const StreamPlan *plan, LOCKMODE lock)
{
	Target *target;

	plan_check_not_own_source(plan);
	target = target_open(plan->stream, lock);
	plan_match_columns(plan, target);
	target_find_key_index(target);
	target_check_privileges(target);
	return target;
}

/* The names of the source's columns that the destination lacks. */
List *
plan_uncopied_columns(const StreamPlan *plan, const Target *target)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, source_column_names(plan->table->columns))
		if (!target_has_column(target, lfirst(cell)))
			names = lappend(names, lfirst(cell));
	return names;
}

/* Whether an index of the source keeps the upsert key unique, NULLs aside. */
bool
plan_key_is_unique(const StreamPlan *plan)
{
	ListCell *cell;

	foreach (cell, plan->table->unique_keys)
		if (list_difference_ptr(lfirst(cell), plan_source_key(plan)) == NIL)
			return true;
	return false;
}

/* Whether values that differ at the source also differ in the destination's index. */
static bool
key_column_keeps_distinct(const SourceColumn *column, const Target *target, const KeyColumn *key)
{
	Form_pg_attribute attribute = target_attribute(target, key->column);
	int32 typmod = attribute->atttypmod;
	Oid type = getBaseTypeAndTypmod(attribute->atttypid, &typmod);

	if (OidIsValid(key->collation) && !get_collation_isdeterministic(key->collation) &&
		key->collation != local_collation_of(column))
		return false;
	if (type == TEXTOID || (type == VARCHAROID && typmod == -1))
		return true;
	if (type_is_integer(type) && type_is_integer(column->base_type))
		return true;
	return column_has_base_type(column, type) && (typmod == -1 || typmod == column->base_typmod);
}

static bool
key_keeps_distinct(const StreamPlan *plan, const Target *target)
{
	ListCell *cell;

	foreach (cell, target->key)
	{
		const KeyColumn *key = lfirst(cell);

		if (!key_column_keeps_distinct(
				source_column_feeding(plan->table, &target->shape, key->column), target, key))
			return false;
	}
	return true;
}

/* Whether one snapshot of the source has at most one row for each row of the destination. */
bool
plan_keys_never_repeat(const StreamPlan *plan, const Target *target)
{
	return plan_key_is_unique(plan) && key_keeps_distinct(plan, target) &&
		   !target->null_keys_conflict;
}

/* No row with a NULL cursor is read, and knowing that makes for simpler SQL. */
static List *
mark_cursor_not_null(const StreamPlan *plan, List *order)
{
	SourceColumn *cursor = palloc(sizeof(SourceColumn));
	ListCell *cell;

	*cursor = *plan->cursor->column;
	cursor->not_null = true;
	foreach (cell, order)
		if (lfirst(cell) == plan->cursor->column)
			lfirst(cell) = cursor;
	return order;
}

/*
 * The order of reading.  A later row overwrites an earlier one, so rows that share
 * a destination key must come by rising cursor.  Cursor order always does that; a
 * first copy takes the faster key order where that does it too.
 */
List *
plan_order(const StreamPlan *plan, const Target *target, bool first_copy)
{
	List *identity = source_row_identity(plan->table);
	List *cursor = cursor_columns(plan);
	bool by_key = first_copy && key_keeps_distinct(plan, target);

	if (identity == NIL)
		return by_key ? list_union_ptr(plan_source_key(plan), cursor)
					  : list_union_ptr(cursor, plan_source_key(plan));
	if (first_copy && plan_keys_never_repeat(plan, target))
		return list_copy(identity);
	return list_union_ptr(cursor, identity);
}

/* The next rows of a pass.  If its order is no longer the right one, the pass starts over. */
ScanRequest
plan_scan(const StreamPlan *plan, const Target *target, Pass *pass, int64 max_rows)
{
	List *order = plan_order(plan, target, pass->from == NULL);
	char *signature = order_signature(order);
	List *conditions = pass->conditions;

	if (pass->position != NIL &&
		(!same_text(signature, pass->order) || list_length(order) != list_length(pass->position)))
	{
		pass->position = NIL;
		pass->into_empty = false;
		pass->rows = 0;
	}
	pass->order = signature;

	/*
	 * The planner takes few rows to be new, and would scan and sort the table for every
	 * chunk.  A second chunk shows that it is wrong, and COALESCE makes it guess higher.
	 */
	if (plan->cursor->kind == CURSOR_XMIN && pass->position != NIL)
		conditions = list_make1(psprintf("COALESCE(%s, false)", deparse_all(conditions)));
	if (plan->cursor->column != NULL && !pass->reads_all)
		order = mark_cursor_not_null(plan, order);

	return (ScanRequest){
		.table = plan->table,
		.shape = &target->shape,
		.conditions = conditions,
		.order = order,
		.after = pass->position,
		.max_rows = max_rows,
	};
}

WriteMethod
plan_write_method(const StreamPlan *plan, const Target *target, const Pass *pass)
{
	return choose_write_method(target, pass->into_empty, plan_keys_never_repeat(plan, target));
}
