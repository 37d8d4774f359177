/*
 * In which order a pass reads, and where its chunks may end.
 */
#include "postgres.h"

#include "run/order.h"
#include "source/deparse.h"

/* Whether an index of the source keeps the upsert key unique, NULLs aside. */
bool
plan_key_is_unique(const StreamPlan *plan)
{
	foreach_ptr (List, key, plan->table->unique_keys)
		if (list_difference_ptr(key, plan_source_key(plan)) == NIL)
			return true;
	return false;
}

/* Whether the source has all of the key, so that it can tell which rows share one. */
bool
plan_key_is_traced(const StreamPlan *plan)
{
	foreach_ptr (const char, name, plan->stream->key_columns)
		if (source_column_find(plan->output, name) != NULL && plan_origin(plan, name) == NULL)
			return false;
	return plan->stream->key_columns != NIL;
}

/* SQL that is true unless condition holds for some row with the same key, which must be traced. */
char *
plan_no_namesake_meets(const StreamPlan *plan, const char *condition)
{
	List *outputs = NIL;
	List *matches = NIL;

	foreach_ptr (const SourceColumn, column, plan_source_key(plan))
	{
		outputs = lappend(
			outputs, psprintf("%s AS k%d", deparse_value(column), foreach_current_index(column)));
		matches =
			lappend(matches,
					deparse_compare(column, "=", psprintf("o.k%d", foreach_current_index(column))));
	}
	return psprintf("NOT EXISTS (SELECT FROM (SELECT %s FROM %s WHERE %s) o WHERE %s)",
					join_strings(outputs, ", "), deparse_from(plan->table), condition,
					join_conditions(matches));
}

/* Whether no two rows of one snapshot of the source have the same key in the destination. */
bool
plan_rows_have_own_keys(const StreamPlan *plan, const Destination *destination)
{
	return plan_key_is_unique(plan) && destination->keeps_keys_distinct &&
		   !destination->null_keys_conflict;
}

/* Whether no key comes twice in a whole first copy, during which the source changes. */
bool
plan_copies_each_key_once(const StreamPlan *plan, const Destination *destination)
{
	List *identity = source_row_identity(plan->table);

	return plan_rows_have_own_keys(plan, destination) &&
		   !(plan->transform && plan->transform->may_repeat) && identity != NIL &&
		   list_difference_ptr(identity, plan_source_key(plan)) == NIL;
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
merging_order(const StreamPlan *plan, const Destination *destination, bool first_copy)
{
	List *identity = source_row_identity(plan->table);
	List *cursor = cursor_columns(plan->cursor);
	bool by_key = first_copy && destination->keeps_keys_distinct;

	if (identity == NIL)
		return by_key ? list_union_ptr(plan_source_key(plan), cursor)
					  : list_union_ptr(cursor, plan_source_key(plan));
	if (first_copy && plan_rows_have_own_keys(plan, destination))
		return list_copy(identity);
	return list_union_ptr(cursor, identity);
}

/*
 * A history must get all rows of a key at once, or it would take an earlier one for a change
 * each time that they are read again.  Returns false if no order keeps them together.
 */
static bool
order_shared_keys(const StreamPlan *plan, const Destination *destination, ScanRequest *request)
{
	List *by_age = list_union_ptr(cursor_columns(plan->cursor), source_row_identity(plan->table));
	List *key = destination->keeps_keys_distinct ? plan_source_key(plan) : NIL;

	request->orders_ties = true;
	request->order = key ? key : by_age;
	request->tie_order = key ? by_age : NIL;
	return key != NIL;
}

/*
 * Sets the request's order.  Returns whether the rows may come in several chunks.
 */
bool
plan_order(const StreamPlan *plan, const Destination *destination, bool first_copy,
		   ScanRequest *request)
{
	Keeping keeping = stream_keeping(plan->stream);

	if (stream_keeps_history(plan->stream) && !plan_rows_have_own_keys(plan, destination))
		return order_shared_keys(plan, destination, request);

	if (keeping == KEEP_DUPLICATES)
		request->order = NIL;
	else if (keeping == KEEP_ROWS && !capture_of(plan->stream)->delivers_events)
		request->order = cursor_columns(plan->cursor);
	else if (keeping == KEEP_ROWS || keeping == KEEP_SNAPSHOTS || keeping == KEEP_PARTITIONS)
		request->order = list_copy(source_row_identity(plan->table));
	else
		request->order = merging_order(plan, destination, first_copy);
	return true;
}

/* The conditions and the order of the rows that a comparison may find missing or different. */
ScanRequest
plan_audit_scan(const StreamPlan *plan, const Destination *destination,
				const CompareRequest *request)
{
	const char *left_out = request->left_out;
	ScanRequest scan = {.shape = destination->shape};

	if (left_out != NULL)
		scan.conditions = list_make1(psprintf("(%s) IS NOT TRUE", left_out));
	if (left_out != NULL && !plan_key_is_unique(plan) && plan_key_is_traced(plan))
		scan.conditions = lappend(scan.conditions, plan_no_namesake_meets(plan, left_out));
	if (request->rejected != NULL)
		scan.conditions = lappend(scan.conditions, psprintf("(%s) IS NOT TRUE", request->rejected));
	if (!plan_rows_have_own_keys(plan, destination))
		(void) plan_order(plan, destination, false, &scan);
	return scan;
}

/* Whether its position still has a meaning. */
bool
plan_can_resume(const StreamPlan *plan, const Destination *destination, const Pass *pass)
{
	ScanRequest request = {0};

	(void) plan_order(plan, destination, pass->from == NULL, &request);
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
bool
pass_compares_without_key(const StreamPlan *plan, const Pass *pass)
{
	return stream_keeping(plan->stream) == KEEP_ROWS && !pass->trusts_ledger &&
		   destination_of(plan->stream)->compares_rows &&
		   !capture_of(plan->stream)->delivers_events;
}

/* The next rows of a pass.  If its order is no longer the right one, the pass starts over.  */
ScanRequest
plan_scan(const StreamPlan *plan, const Destination *destination, Pass *pass, int64 max_rows)
{
	ScanRequest request = {plan_table_of_pass(plan, pass), destination->shape, pass->conditions};
	bool may_split = plan_order(plan, destination, pass->from == NULL, &request);

	if (!plan_can_resume(plan, destination, pass) || pass_compares_without_key(plan, pass))
	{
		pass->position = NIL;
		pass->into_empty = false;
		pass->rows = 0;
	}
	pass->order = order_signature(request.order);
	request.after = pass->position;
	request.max_rows = may_split && request.order != NIL && !pass_compares_without_key(plan, pass)
						   ? max_rows
						   : ALL_ROWS;

	/*
	 * The planner takes few rows to be new, and would scan and sort the table for every
	 * chunk.  A second chunk shows that it is wrong, and COALESCE makes it guess higher.  But
	 * the index must see where a key range ends.
	 */
	if (plan->cursor->kind == CURSOR_XMIN && pass->position != NIL && pass->split == NULL)
		request.conditions =
			list_make1(psprintf("COALESCE(%s, false)", join_conditions(pass->conditions)));
	if (plan->cursor->column != NULL && !pass->reads_all)
		request.order = mark_cursor_not_null(plan, request.order);
	return request;
}
