/*
 * Giving a table another member when it gains its first key or loses its last.
 *
 * The member is removed, and the group then makes the one that fits.  A table without a stream is
 * left as it is, so the copy must be ready for the new member before the old one goes.  The index
 * of a lost key therefore goes first.  Then the usual passes can drop the NOT NULLs and change the
 * types that it has held on to, and the member goes last.  That is one transaction.
 *
 * Much can still keep the group from making the new member: a lock or a user's object that holds up
 * one of those steps, a NOT NULL that no row can fill, or a setting that needs a key.  So making it
 * is rehearsed first.  If that fails, the old member stays, and without its index fails each run.
 */
#include "postgres.h"

#include "common/error.h"
#include "mirror/steps.h"

static bool
has_columns(const SchemaObject *table, const List *names)
{
	foreach_ptr (const char, name, names)
		if (object_child(table, KIND_COLUMN, name) == NULL)
			return false;
	return true;
}

static bool
rules_out_null(const SchemaObject *table, const SchemaObject *index)
{
	if (index->kind == KIND_PRIMARY_KEY)
		return true;
	foreach_ptr (const char, name, index->columns)
	{
		const SchemaObject *column = object_child(table, KIND_COLUMN, name);

		if (column == NULL || object_child(column, KIND_NOT_NULL, NULL) == NULL)
			return false;
	}
	return true;
}

/* Beside any unique index the stream keeps its key, or changes to that: see run/key.c.  It cannot
 * do the first without the key's columns, nor the second if the index allows NULL. */
static bool
can_go_on_by_key(const SchemaObject *table)
{
	bool has_key_columns = has_columns(table, table->counterpart->stream->key_columns);

	foreach_ptr (const SchemaObject, index, table->children)
		if (index->columns != NIL && (has_key_columns || rules_out_null(table, index)))
			return true;
	return false;
}

/* A new member would be refused for these. */
static List *
outgrown_columns(const Work *work, const SchemaObject *table)
{
	RoleSwitch caller = mirror_enter(work->mirror);
	List *columns = NIL;

	foreach_ptr (SchemaObject, column, table->children)
		if (column->kind == KIND_COLUMN && column_outgrows_copy(column))
			columns = lappend(columns, column);
	role_leave(caller);
	return columns;
}

static bool
passes_may_change_all(const List *columns)
{
	foreach_ptr (const SchemaObject, column, columns)
		if (!is_unhindered(column))
			return false;
	return true;
}

/* A member that has been given its key keeps it, and so does one that needs it to mark deleted
 * rows. */
static bool
has_unfit_member(const Work *work, const SchemaObject *table)
{
	const SchemaObject *primary_key;

	if (!work->mirror->head->is_group || table->counterpart == NULL || !is_unhindered(table) ||
		!copy_is_followed(table->match) || object_partitioned_table(table) != NULL ||
		table->counterpart->is_reshaped ||
		stream_option(table->counterpart->stream, OPT_UPSERT_KEY) != NULL ||
		!work_may_try(work, table))
		return false;
	if (table->counterpart->stream->key_columns != NIL)
		return !can_go_on_by_key(table) && !marks_deleted_rows(table->counterpart);

	primary_key = object_child(table, KIND_PRIMARY_KEY, NULL);
	return primary_key != NULL && primary_key->verdict.is_equal;
}

/* The copy's index that the stream merges on, or NULL. */
static SchemaObject *
index_of_key(const SchemaObject *table)
{
	foreach_ptr (SchemaObject, index, table->match->children)
		if (!index->is_dropped && copy_serves_key(index))
			return index;
	return NULL;
}

/* Only the start of a round may remove members, so at other times the step waits for that. */
static bool
may_remove_members(Work *work)
{
	work->is_unsettled |= work->mirror->request->remove_member == NULL;
	return work->mirror->request->remove_member != NULL;
}

static void
hold_commit(const Step *step)
{
	step->work->holds_commit = true;
}

void
keys_drop_lost(Work *work)
{
	foreach_ptr (SchemaObject, table, work->mirror->order)
	{
		SchemaObject *index = has_unfit_member(work, table) ? index_of_key(table) : NULL;
		Step step = {work, table, .finish = hold_commit};

		if (index != NULL && copy_is_followed(index) &&
			passes_may_change_all(outgrown_columns(work, table)) &&
			displace_copy(&step, index) == NULL && may_remove_members(work))
			(void) step_run(&step);
	}
}

static void
remove_member(const Step *step)
{
	const Mirror *mirror = step->work->mirror;
	const Stream *member = step->object->counterpart->stream;
	List *columns = NIL;

	foreach_ptr (const SchemaObject, column, step->object->children)
		if (column->kind == KIND_COLUMN)
			columns = lappend(columns, column->name);
	mirror->request->check_successor(stream_reload(member->id), columns);
	mirror_remove_member(mirror, member);
}

/* The cause may go without a change of either schema, as when a privilege is granted.  So the next
 * run asks again. */
static void
try_to_remove_member(Work *work, SchemaObject *table)
{
	const MirrorRequest *request = work->mirror->request;
	bool has_failed_before = work_failure(work, table) != NULL;
	const ErrorData *error = step_run(&(Step){work, table, .finish = remove_member});

	work->has_changed_streams |= error == NULL;
	work->is_unsettled |= error != NULL;
	if (error != NULL && !has_failed_before && !work_failure(work, table)->is_busy)
		request->warn(request,
					  psprintf("%s needs a new stream for its key, which cannot be made: %s",
							   object_describe(table), error_summary(error)),
					  NULL);
}

void
keys_remove_unfit_members(Work *work)
{
	foreach_ptr (SchemaObject, table, work->mirror->order)
		if (has_unfit_member(work, table) && index_of_key(table) == NULL &&
			may_remove_members(work))
			try_to_remove_member(work, table);
}
