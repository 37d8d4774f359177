/*
 * The table incsync.checkpoints.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/checkpoints.h"

#define PASS_COLUMNS \
	"resume_position, pass_order, pass_from, pass_to, pass_checkpoint, pass_into_empty, " \
	"pass_rows, pass_started_at"
#define NO_PASS "(" PASS_COLUMNS ") = (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"

static Pass *
pass_from_row(const TextRows *rows, int column)
{
	Pass *pass = palloc0(sizeof(Pass));

	pass->position = list_from_array_text(rows_text(rows, 0, column++));
	pass->order = rows_text(rows, 0, column++);
	pass->from = rows_text(rows, 0, column++);
	pass->to = rows_text(rows, 0, column++);
	pass->next_checkpoint = rows_text(rows, 0, column++);
	pass->into_empty = rows_bool(rows, 0, column++);
	pass->rows = rows_int(rows, 0, column++);
	pass->started_at = rows_text(rows, 0, column);
	return pass->to ? pass : NULL;
}

Checkpoint *
checkpoint_load(const Stream *stream)
{
	TextRows *rows = catalog_query("SELECT checkpoint, cursor_type, " PASS_COLUMNS
								   " FROM incsync.checkpoints WHERE stream = $1",
								   stream_name(stream));
	Checkpoint *checkpoint = palloc0(sizeof(Checkpoint));

	/* Someone deleted the row by hand, which can only mean "start over". */
	if (rows->nrows == 0)
		return checkpoint;

	checkpoint->value = rows_text(rows, 0, 0);
	checkpoint->cursor_type = rows_text(rows, 0, 1);
	checkpoint->pass = pass_from_row(rows, 2);
	return checkpoint;
}

/* Save how far the pass has got.  The checkpoint itself stays. */
void
checkpoint_save_unfinished(const Stream *stream, const Checkpoint *checkpoint)
{
	const Pass *pass = checkpoint->pass;

	catalog_query("UPDATE incsync.checkpoints SET checkpoint = $2, cursor_type = $3,"
				  " (" PASS_COLUMNS ") = ($4::text[], $5, $6, $7, $8, $9::boolean, $10::bigint,"
				  " $11::timestamptz) WHERE stream = $1",
				  stream_name(stream), checkpoint->value, checkpoint->cursor_type,
				  list_to_array_text(pass->position), pass->order, pass->from, pass->to,
				  pass->next_checkpoint, pass->into_empty ? "t" : "f", int_to_text(pass->rows),
				  pass->started_at);
}

/* Move the checkpoint past the pass, and forget the pass. */
void
checkpoint_save_finished(const Stream *stream, const Checkpoint *checkpoint)
{
	catalog_query("UPDATE incsync.checkpoints SET checkpoint = $2, cursor_type = $3,"
				  " fresh_as_of = $4::timestamptz, " NO_PASS " WHERE stream = $1",
				  stream_name(stream), checkpoint->pass->next_checkpoint, checkpoint->cursor_type,
				  checkpoint->pass->started_at);
}

void
checkpoint_reset(const Stream *stream, const char *value, const char *cursor_type)
{
	catalog_query("UPDATE incsync.checkpoints SET checkpoint = $2, cursor_type = $3,"
				  " fresh_as_of = NULL, consecutive_failures = 0, last_error = NULL, " NO_PASS
				  " WHERE stream = $1",
				  stream_name(stream), value, cursor_type);
}
