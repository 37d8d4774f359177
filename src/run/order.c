/*
 * In which order a pass reads, where its chunks may end, and how they can be written.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"

#include "run/order.h"
#include "source/deparse.h"
#include "source/types.h"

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

/* Whether the source has all of the key, so that it can tell which rows share one. */
bool
plan_key_is_traced(const StreamPlan *plan)
{
	ListCell *cell;

	foreach (cell, plan->stream->key_columns)
		if (source_column_find(plan->output, lfirst(cell)) != NULL &&
			plan_origin(plan, lfirst(cell)) == NULL)
			return false;
	return plan->stream->key_columns != NIL;
}

/* SQL that is true unless condition holds for some row with the same key, which must be traced. */
char *
plan_no_namesake_meets(const StreamPlan *plan, const char *condition)
{
	List *outputs = NIL;
	List *matches = NIL;
	ListCell *cell;

	foreach (cell, plan_source_key(plan))
	{
		outputs = lappend(outputs, psprintf("%s AS k%d", deparse_value(lfirst(cell)),
											foreach_current_index(cell)));
		matches = lappend(matches, deparse_compare(lfirst(cell), "=",
												   psprintf("o.k%d", foreach_current_index(cell))));
	}
	return psprintf("NOT EXISTS (SELECT FROM (SELECT %s FROM %s WHERE %s) o WHERE %s)",
					join_strings(outputs, ", "), deparse_from(plan->table), condition,
					join_conditions(matches));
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
		const SourceColumn *origin =
			plan_origin(plan, shape_column_name(&target->shape, key->column));

		if (origin != NULL && !key_column_keeps_distinct(origin, target, key))
			return false;
	}
	return true;
}

/* Whether no two rows of one snapshot of the source have the same key in the destination. */
bool
plan_rows_have_own_keys(const StreamPlan *plan, const Target *target)
{
	return target != NULL && plan_key_is_unique(plan) && key_keeps_distinct(plan, target) &&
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
 * A later row overwrites an earlier one, so rows that share a destination key must come by
 * rising cursor.  Cursor order always does that; a first copy takes the faster key order
 * where that does it too.
 */
static List *
merging_order(const StreamPlan *plan, const Target *target, bool first_copy)
{
	List *identity = source_row_identity(plan->table);
	List *cursor = cursor_columns(plan->cursor);
	bool by_key = first_copy && key_keeps_distinct(plan, target);

	if (identity == NIL)
		return by_key ? list_union_ptr(plan_source_key(plan), cursor)
					  : list_union_ptr(cursor, plan_source_key(plan));
	if (first_copy && plan_rows_have_own_keys(plan, target))
		return list_copy(identity);
	return list_union_ptr(cursor, identity);
}

/*
 * A history must get all rows of a key at once, or it would take an earlier one for a change
 * each time that they are read again.  Returns false if no order keeps them together.
 */
static bool
order_shared_keys(const StreamPlan *plan, const Target *target, ScanRequest *request)
{
	List *by_age = list_union_ptr(cursor_columns(plan->cursor), source_row_identity(plan->table));
	List *key = key_keeps_distinct(plan, target) ? plan_source_key(plan) : NIL;

	request->orders_ties = true;
	request->order = key ? key : by_age;
	request->tie_order = key ? by_age : NIL;
	return key != NIL;
}

/* Sets the request's order.  Returns whether the rows may come in several chunks.
 */
bool
plan_order(const StreamPlan *plan, const Target *target, bool first_copy, ScanRequest *request)
{
	Keeping keeping = stream_keeping(plan->stream);

	if (stream_keeps_history(plan->stream) && !plan_rows_have_own_keys(plan, target))
		return order_shared_keys(plan, target, request);

	if (keeping == KEEP_ROWS && !stream_follows_log(plan->stream))
		request->order = cursor_columns(plan->cursor);
	else if (keeping == KEEP_ROWS || keeping == KEEP_SNAPSHOTS || keeping == KEEP_PARTITIONS)
		request->order = list_copy(source_row_identity(plan->table));
	else
		request->order = merging_order(plan, target, first_copy);
	return true;
}

/* Whether its position still has a meaning. */
bool
plan_can_resume(const StreamPlan *plan, const Target *target, const Pass *pass)
{
	ScanRequest request = {0};

	(void) plan_order(plan, target, pass->from == NULL, &request);
	return pass->position == NIL || (same_text(order_signature(request.order), pass->order) &&
									 list_length(request.order) == list_length(pass->position));
}

/* With the pass's range in place of a query's variables. */
const SourceTable *
plan_table_of_pass(const StreamPlan *plan, const Pass *pass)
{
	const SourceColumn *column = plan->cursor->column;

	if (pass->reads_all || !cursor_has_values(plan->cursor))
		return plan->table;
	return source_table_with(
		plan->table, NIL,
		&(CursorWindow){column, pass->lowest, pass->to ? deparse_literal(column, pass->to) : NULL});
}

/* Such rows can be counted against the stored ones only all at once. */
static bool
compares_without_key(const StreamPlan *plan, const Pass *pass)
{
	return stream_keeping(plan->stream) == KEEP_ROWS && !pass->trusts_ledger &&
		   !stream_writes_files(plan->stream) && !stream_follows_log(plan->stream);
}

/* The next rows of a pass.  If its order is no longer the right one, the pass starts over.  For
 * files, target is NULL. */
ScanRequest
plan_scan(const StreamPlan *plan, const Target *target, Pass *pass, int64 max_rows)
{
	ScanRequest request = {plan_table_of_pass(plan, pass), target ? &target->shape : NULL,
						   pass->conditions};
	bool may_split = plan_order(plan, target, pass->from == NULL, &request);

	if (!plan_can_resume(plan, target, pass) || compares_without_key(plan, pass))
	{
		pass->position = NIL;
		pass->into_empty = false;
		pass->rows = 0;
	}
	pass->order = order_signature(request.order);
	request.after = pass->position;
	request.max_rows = may_split && request.order != NIL && !compares_without_key(plan, pass)
						   ? max_rows
						   : ALL_ROWS;

	/*
	 * The planner takes few rows to be new, and would scan and sort the table for every
	 * chunk.  A second chunk shows that it is wrong, and COALESCE makes it guess higher.
	 */
	if (plan->cursor->kind == CURSOR_XMIN && pass->position != NIL)
		request.conditions =
			list_make1(psprintf("COALESCE(%s, false)", join_conditions(pass->conditions)));
	if (plan->cursor->column != NULL && !pass->reads_all)
		request.order = mark_cursor_not_null(plan, request.order);
	return request;
}

/* Whether no key comes twice in a whole first copy, during which the source changes. */
static bool
first_copy_has_each_key_once(const StreamPlan *plan)
{
	List *identity = source_row_identity(plan->table);

	return identity != NIL && list_difference_ptr(identity, plan_source_key(plan)) == NIL;
}

WriteMethod
plan_write_method(const StreamPlan *plan, const Target *target, const Pass *pass)
{
	bool keys_are_unique =
		plan_rows_have_own_keys(plan, target) && !(plan->transform && plan->transform->may_repeat);

	if (!stream_finds_by_key(plan->stream))
		return choose_write_method(target, !compares_without_key(plan, pass), false);

	/* In a merged table, the unique index tells if a key does come twice. */
	if (stream_keeps_history(plan->stream) &&
		!(keys_are_unique && first_copy_has_each_key_once(plan)))
		return choose_write_method(target, false, keys_are_unique);
	return choose_write_method(target, pass->into_empty, keys_are_unique);
}
