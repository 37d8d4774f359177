/*
 * Putting logged changes through a sieve.
 *
 * Only a new row is ever rejected. Its delete must still be applied, so an update that changes the
 * key is sifted as a delete and an insert. And an old row may be one that was rejected, and fail
 * again, so a change gets a second try without it.
 */
#include "postgres.h"

#include "capture/log/translator.h"
#include "common/error.h"
#include "common/list.h"
#include "run/deletes.h"
#include "run/quarantine.h"

typedef struct ChangeSieve
{
	Sieve base;
	Translator *translator;
	List *changes;
	EventSink before; /* with the counts of the sink */

} ChangeSieve;

/* The log lacks the value of a generated key. */
void
choose_finding_fields(Translator *translator)
{
	const Quarantine *quarantine = translator->request.quarantine;
	LogLayout *layout = translator->layout;
	List *fields = NIL;

	foreach_ptr (const SourceColumn, column, quarantine ? quarantine->finding : NIL)
	{
		int field = log_layout_find(layout, column->original_name);

		if (field < 0 || layout->fields[field].place < 0 ||
			layout->fields[field].generation != NULL)
			return;
		layout->fields[field].is_used = true;
		fields = lappend_int(fields, field);
	}
	translator->finding = fields;
}

static Change *
copy_change(const Translator *translator, const Change *change)
{
	Change *copy = memcpy(palloc(sizeof(Change)), change, sizeof(Change));
	size_t size = sizeof(char *) * translator->layout->count;

	if (change->old_row.values != NULL)
		copy->old_row.values = memcpy(palloc(size), change->old_row.values, size);
	if (change->new_row.values != NULL)
		copy->new_row.values = memcpy(palloc(size), change->new_row.values, size);
	return copy;
}

static bool
changes_finding_key(const Translator *translator, const Change *change)
{
	foreach_int (field, change->old_row_is_whole && change->new_row.values != NULL
							? translator->finding
							: NIL)
		if (!same_text(change->old_row.values[field], change->new_row.values[field]))
			return true;
	return change_moves_key(translator, change);
}

static List *
split_moves(const Translator *translator, const List *logged)
{
	List *changes = NIL;

	foreach_ptr (Change, change, logged)
	{
		Change *insert = changes_finding_key(translator, change) ? palloc(sizeof(Change)) : NULL;

		changes = lappend(changes, change);
		if (insert == NULL)
			continue;
		*insert = (Change){LOG_INSERT, change->transaction, .new_row = change->new_row};
		change->kind = LOG_DELETE;
		change->new_row = (ChangedRow){0};
		changes = lappend(changes, insert);
	}
	return changes;
}

static void
try_changes(Sieve *base, const Bitmapset *rows)
{
	ChangeSieve *sieve = (ChangeSieve *) base;
	Translator *translator = sieve->translator;
	List *changes = NIL;

	for (int row = -1; (row = bms_next_member(rows, row)) >= 0;)
		changes = lappend(changes, copy_change(translator, list_nth(sieve->changes, row)));
	*translator->request.sink = sieve->before;
	if (changes != NIL)
		write_changes_as_events(translator, changes);
	quarantine_check_rows(translator->request.quarantine);
}

/* The stored rows are not those that the next change will name as old. */
static void
look_for_deletes_later(const Translator *translator)
{
	Attempt *attempt = translator->request.quarantine->chunk->attempt;

	attempt->checkpoint->deletes_pending |= stream_removes_rows(attempt->stream);
}

static bool
do_without_old_row(Sieve *base, int row)
{
	const ChangeSieve *sieve = (ChangeSieve *) base;
	Change *change = list_nth(sieve->changes, row);

	if (!change->old_row_is_whole)
		return false;
	change->old_row_is_whole = false;
	if (sieve->translator->needs_old_rows)
		look_for_deletes_later(sieve->translator);
	return true;
}

static void
reject_change(const Translator *translator, const Change *change, char *const *key,
			  ErrorData *error)
{
	List *columns = NIL;
	List *values = NIL;

	for (int i = 0; i < translator->read_shape->nread; i++)
	{
		char *value = change->new_row.values[translator->inputs[i].field];

		if (value == unchanged_value || value == undecodable_value)
			continue;
		columns =
			lappend(columns, source_column_find(translator->request.plan->table,
												shape_column_name(translator->read_shape, i)));
		values = lappend(values, value);
	}
	quarantine_reject(translator->request.quarantine, key, columns, values, error);
	if (translator->needs_old_rows)
		look_for_deletes_later(translator);
}

/* A delete may fail for a key that no stored row can have. A search then finds nothing, or meets
 * the same error. */
static void
note_outcome(const Translator *translator, const Change *change, ErrorData *error)
{
	char *const *values =
		change->kind == LOG_DELETE ? change->old_row.values : change->new_row.values;
	char **key = palloc(sizeof(char *) * list_length(translator->finding));

	foreach_int (field, translator->finding)
	{
		require_decoded(values[field]);
		key[foreach_current_index(field)] = values[field];
	}
	if (error != NULL && change->kind != LOG_DELETE)
		reject_change(translator, change, key, error);
	else
		quarantine_clear(translator->request.quarantine, key);
	if (error != NULL && change->kind == LOG_DELETE)
		look_for_deletes_later(translator);
}

void
sift_changes(Translator *translator, const List *changes)
{
	ChangeSieve sieve = {quarantine_sieve(translator->request.quarantine), translator,
						 split_moves(translator, changes), *translator->request.sink};
	ErrorData **errors;

	sieve.base.write = try_changes;
	sieve.base.try_otherwise = do_without_old_row;
	errors = sieve_write(&sieve.base, list_length(sieve.changes));
	foreach_ptr (const Change, change, sieve.changes)
	{
		ErrorData *error = errors ? errors[foreach_current_index(change)] : NULL;

		/* That is no fault of the row's. */
		if (error != NULL && change->kind == LOG_DELETE &&
			(error_is_conflict(error) || error->sqlerrcode == ERRCODE_RAISE_EXCEPTION))
			ReThrowError(error);
		note_outcome(translator, change, error);
	}
}
