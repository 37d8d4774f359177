/*
 * Deciding which cursor range a run reads.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/settings.h"
#include "engine/pass.h"
#include "source/deparse.h"

static Warning *
make_warning(char *message, const char *hint)
{
	Warning *warning = palloc(sizeof(Warning));

	warning->message = message;
	warning->hint = hint;
	return warning;
}

Warning *
warn_of_null_cursors(const StreamPlan *plan)
{
	return make_warning(
		psprintf("rows whose cursor column \"%s\" is NULL are skipped", plan->cursor->column->name),
		"At the source, give them a current value and make the column NOT NULL.");
}

Warning *
warn_of_unsafe_cursors(const StreamPlan *plan, const CursorMarks *marks)
{
	return make_warning(
		psprintf("cursor column \"%s\" has the future or non-finite %s", plan->cursor->column->name,
				 cursor_describe_unsafe(plan->cursor, marks)),
		psprintf("Such rows are delivered, but every run reads them again. Correct them at the "
				 "source%s.",
				 plan->cursor->kind == CURSOR_TIME &&
						 plan->cursor->column->base_type != TIMESTAMPTZOID
					 ? ", or set cursor_timezone to the time zone of its writers"
					 : ""));
}

/* Columns are matched by name on each run, so say what that leaves out. */
static List *
schema_warnings(const StreamPlan *plan, const Target *target)
{
	const Stream *stream = plan->stream;
	List *current = source_column_names(plan->table->columns);
	char *accept = psprintf("To accept that, run: SELECT incsync_alter_stream(%s, '{}');",
							quote_literal_cstr(stream_name(stream)));
	List *warnings = NIL;
	ListCell *cell;

	foreach (cell, plan_uncopied_columns(plan, target))
		if (!names_contain(stream->source_columns, lfirst(cell)))
			warnings =
				lappend(warnings,
						make_warning(psprintf("new source column \"%s\" is not copied",
											  (char *) lfirst(cell)),
									 psprintf("To copy it, add it to %s and call incsync_reset. %s",
											  target->sql_name, accept)));

	foreach (cell, stream->source_columns)
		if (!names_contain(current, lfirst(cell)) && target_has_column(target, lfirst(cell)))
			warnings = lappend(
				warnings, make_warning(psprintf("source column \"%s\" is gone, so its copy is no "
												"longer updated",
												(char *) lfirst(cell)),
									   accept));

	if (stream_option(stream, OPT_UPSERT_KEY) == NULL &&
		(plan->table->unique_keys != NIL || plan->table->primary_key != NIL) &&
		!plan_key_is_unique(plan))
		warnings = lappend(
			warnings,
			make_warning(
				psprintf("upsert key (%s) is not kept unique at the source, so rows that share "
						 "it become one",
						 join_identifiers(stream->key_columns)),
				"Give the destination the source's key, or set upsert_key to accept that."));
	return warnings;
}

static Pass *
begin_pass(const StreamPlan *plan, const Target *target, const char *checkpoint, List **warnings)
{
	Pass *pass = palloc0(sizeof(Pass));
	CursorMarks marks;

	pass->started_at =
		value_to_fixed_text(TimestampTzGetDatum(GetCurrentTimestamp()), TIMESTAMPTZOID);
	marks = cursor_read_marks(plan->cursor, checkpoint);
	pass->from = marks.from;
	pass->to = marks.largest;
	pass->next_checkpoint = marks.checkpoint;
	pass->into_empty = checkpoint == NULL && target_is_empty(target);

	if (marks.has_nulls)
		*warnings = lappend(*warnings, warn_of_null_cursors(plan));
	if (marks.largest != NULL && !marks.largest_is_safe)
		*warnings = lappend(*warnings, warn_of_unsafe_cursors(plan, &marks));
	return pass;
}

/* The stream's checkpoint, with its unfinished pass or else a new one.  Saves nothing. */
Checkpoint *
pass_prepare(const StreamPlan *plan, List **warnings)
{
	Checkpoint *checkpoint = checkpoint_load(plan->stream);
	Target *target = plan_open_target(plan, AccessShareLock);
	char *cursor_type = source_column_ordering(plan->cursor->column);

	*warnings = schema_warnings(plan, target);

	if ((checkpoint->value != NULL || checkpoint->pass != NULL) &&
		!same_text(checkpoint->cursor_type, cursor_type))
	{
		*warnings = lappend(
			*warnings, make_warning(psprintf("cursor column \"%s\" changed its type or collation, "
											 "so all rows are read again",
											 plan->cursor->column->name),
									NULL));
		checkpoint->value = NULL;
		checkpoint->pass = NULL;
	}

	checkpoint->cursor_type = cursor_type;
	if (checkpoint->pass == NULL)
		checkpoint->pass = begin_pass(plan, target, checkpoint->value, warnings);
	target_close(target);
	return checkpoint;
}

/* Into the current memory context. */
Pass *
pass_copy(const Pass *pass)
{
	Pass *copy = palloc(sizeof(Pass));
	ListCell *cell;

	*copy = *pass;
	copy->from = copy_text(pass->from);
	copy->to = copy_text(pass->to);
	copy->next_checkpoint = copy_text(pass->next_checkpoint);
	copy->order = copy_text(pass->order);
	copy->started_at = copy_text(pass->started_at);
	copy->position = list_copy(pass->position);
	foreach (cell, copy->position)
		lfirst(cell) = copy_text(lfirst(cell));
	return copy;
}

/* The planner knows a table's size, but not how many of its rows have just changed. */
int64
pass_estimate_rows(const StreamPlan *plan, const Pass *pass)
{
	char *from = deparse_from(plan->table);
	const char *found;
	char *sql;

	if (pass->from != NULL)
	{
		sql = psprintf(
			"SELECT pg_catalog.count(*) FROM %s WHERE %s", from,
			join_strings(cursor_range_conditions(plan->cursor, pass->from, pass->to), " AND "));
		return rows_int(reader_query(plan->reader, QUERY_DATA, sql), 0, 0);
	}

	sql = psprintf("EXPLAIN (FORMAT json) SELECT FROM %s", from);
	found =
		strstr(rows_required(reader_query(plan->reader, QUERY_DATA, sql), 0, 0), "\"Plan Rows\":");
	return found ? strtoll(strchr(found, ':') + 1, NULL, 10) : 0;
}
