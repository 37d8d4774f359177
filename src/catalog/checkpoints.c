/*
 * The table incsync.checkpoints.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/access.h"
#include "catalog/checkpoints.h"
#include "catalog/pushes.h"
#include "catalog/ranges.h"
#include "catalog/secrets.h"
#include "common/document.h"
#include "common/names.h"

#define STATE_VALUES \
	"$2, $3, $4::jsonb, $5::timestamptz, $6::text[], " \
	"$7::boolean, $8::boolean, $9::timestamptz, $10::bigint, $11::boolean, " \
	"$12::text[], $13, $14, $15, $16, $17::jsonb, " \
	"$18::boolean, $19::boolean, $20::bigint, $21, $22::timestamptz"

#define SEALED_MEMBER "state"

/* It has the key of a witness. */
static char *
seal_state(const char *secret, char *json)
{
	return secret != NULL && json != NULL
			   ? document_object(
					 list_make1(document_text_member(SEALED_MEMBER, seal_if_secret(secret, json))))
			   : json;
}

static char *
unseal_state(const char *secret, char *json)
{
	return secret != NULL && json != NULL
			   ? unseal_if_secret(secret, document_text(document_parse(json), SEALED_MEMBER))
			   : json;
}

static Pass *
pass_from_row(const TextRows *rows, int column, const char *secret)
{
	Pass *pass = palloc0(sizeof(Pass));

	pass->position = unseal_position(secret, rows_text(rows, 0, column++));
	pass->order = rows_text(rows, 0, column++);
	pass->from = rows_text(rows, 0, column++);
	pass->to = rows_text(rows, 0, column++);
	pass->next_checkpoint = rows_text(rows, 0, column++);
	pass->source_state = unseal_state(secret, rows_text(rows, 0, column++));
	pass->into_empty = rows_bool(rows, 0, column++);
	pass->awaits_parents = rows_bool(rows, 0, column++);
	pass->rows = rows_int(rows, 0, column++);
	pass->split = rows_text(rows, 0, column++);
	pass->started_at = rows_text(rows, 0, column);
	return pass;
}

Checkpoint *
checkpoint_load(const Stream *stream)
{
	TextRows *rows = catalog_query(
		"SELECT concat_ws(' ', table_missing, gapless::text, local_sources::oid[]), key_actions, " CHECKPOINT_COLUMNS
		" FROM incsync.checkpoints WHERE stream = $1",
		stream_name(stream));
	Checkpoint *checkpoint = palloc0(sizeof(Checkpoint));
	const char *secret = stream_secret(stream);
	int column = 0;

	/* Someone deleted the row by hand, which can only mean "start over". */
	if (rows->nrows == 0)
		return checkpoint;

	checkpoint->saved_facts = rows_text(rows, 0, column++);
	checkpoint->actions = rows_int(rows, 0, column++);
	checkpoint->value = rows_text(rows, 0, column++);
	checkpoint->cursor_type = rows_text(rows, 0, column++);
	checkpoint->source_state = unseal_state(secret, rows_text(rows, 0, column++));
	checkpoint->fresh_as_of = rows_text(rows, 0, column++);
	checkpoint->destination_storage = list_from_array_text(rows_text(rows, 0, column++));
	checkpoint->destination_has_rows = rows_bool(rows, 0, column++);
	checkpoint->overwriting = rows_bool(rows, 0, column++);
	checkpoint->deletes_checked_at = rows_text(rows, 0, column++);
	checkpoint->deletes_took_ms = rows_int(rows, 0, column++);
	checkpoint->deletes_pending = rows_bool(rows, 0, column++);
	checkpoint->pass = pass_from_row(rows, column, secret);
	if (checkpoint->pass->started_at == NULL)
	{
		checkpoint->is_held_back = checkpoint->pass->awaits_parents;
		checkpoint->pass = NULL;
	}
	checkpoint->has_ranges = checkpoint->pass != NULL && checkpoint->pass->split != NULL;
	if (checkpoint->has_ranges)
	{
		Range total = ranges_total(stream);

		checkpoint->pass->rows = total.rows_read;
		checkpoint->destination_has_rows |= total.destination_has_rows;
	}
	return checkpoint;
}

/* Unseals nothing, so it also serves a stream whose mask has just changed. */
bool
checkpoint_is_overwriting(const Stream *stream)
{
	return catalog_query("SELECT FROM incsync.checkpoints WHERE stream = $1 AND overwriting",
						 stream_name(stream))
			   ->nrows > 0;
}

/* Move the checkpoint past the pass, and forget the pass.  Saves nothing. */
void
checkpoint_end_pass(Checkpoint *checkpoint)
{
	Assert(checkpoint->pass != NULL);
	checkpoint->value = checkpoint->pass->next_checkpoint;
	checkpoint->source_state = checkpoint->pass->source_state;
	checkpoint->fresh_as_of = checkpoint->pass->started_at;
	checkpoint->pass = NULL;
}

/* Make the next pass read all rows.  Saves nothing. */
void
checkpoint_start_over(Checkpoint *checkpoint)
{
	checkpoint->value = NULL;
	checkpoint->source_state = NULL;
	checkpoint->is_held_back = false;
	checkpoint->pass = NULL;
}

void
checkpoint_save(const Stream *stream, const Checkpoint *checkpoint)
{
	static const Pass no_pass = {0};
	bool has_pass = checkpoint->pass != NULL;
	const Pass *pass = has_pass ? checkpoint->pass : &no_pass;
	const char *secret = stream_secret(stream);

	if (checkpoint->has_ranges && pass->split == NULL)
		ranges_delete(stream);
	catalog_query(
		"UPDATE incsync.checkpoints SET (" CHECKPOINT_COLUMNS ") = (" STATE_VALUES "), quiet = NULL"
		" WHERE stream = $1",
		stream_name(stream), checkpoint->value, checkpoint->cursor_type,
		seal_state(secret, checkpoint->source_state), checkpoint->fresh_as_of,
		list_to_array_text(checkpoint->destination_storage),
		bool_to_text(checkpoint->destination_has_rows), bool_to_text(checkpoint->overwriting),
		checkpoint->deletes_checked_at, int_to_text(checkpoint->deletes_took_ms),
		bool_to_text(checkpoint->deletes_pending), seal_position(secret, pass->position),
		pass->order, pass->from, pass->to, pass->next_checkpoint,
		seal_state(secret, pass->source_state), has_pass ? bool_to_text(pass->into_empty) : NULL,
		has_pass				   ? bool_to_text(pass->awaits_parents)
		: checkpoint->is_held_back ? "true"
								   : NULL,
		has_pass ? int_to_text(pass->rows) : NULL, pass->split, pass->started_at);
}

/* Save it, and forget any failures. */
void
checkpoint_reset(const Stream *stream, const Checkpoint *checkpoint)
{
	ranges_delete(stream);
	checkpoint_save(stream, checkpoint);
	catalog_query(
		"UPDATE incsync.checkpoints SET in_step = false, consecutive_failures = 0, last_error = NULL,"
		" retry_at = NULL WHERE stream = $1",
		stream_name(stream));
	push_note_reset(stream);
}

/* The ids for checkpoints_take_actions. */
static List *acted_on = NIL;

/* Those of the streams for which this process has counted an action since the last call. */
List *
checkpoints_take_actions(void)
{
	List *ids = list_copy(acted_on);

	list_free(acted_on);
	acted_on = NIL;
	return ids;
}

/* An action of a foreign key may have changed the rows of these streams. */
void
checkpoints_count_action(const List *stream_ids)
{
	MemoryContext context = MemoryContextSwitchTo(TopMemoryContext);

	foreach_oid (id, stream_ids)
		acted_on = list_append_unique_oid(acted_on, id);
	MemoryContextSwitchTo(context);
	catalog_query(
		"UPDATE incsync.checkpoints SET key_actions = key_actions + 1, quiet = NULL, in_step = false"
		" WHERE stream IN (SELECT name FROM incsync.streams WHERE id = ANY ($1::integer[]))",
		oids_to_array_text(stream_ids));
}

/* As of when it was loaded. */
bool
checkpoint_has_source_facts(const Checkpoint *checkpoint, const SourceFacts *facts)
{
	return same_text(checkpoint->saved_facts,
					 psprintf("%s %s%s%s", bool_to_text(facts->table_missing),
							  facts->gapless ? facts->gapless : "", facts->gapless ? " " : "",
							  oids_to_array_text(facts->local_tables)));
}

/* Writes nothing if they are as saved. */
void
checkpoint_save_source_facts(const Stream *stream, const SourceFacts *facts)
{
	catalog_query(
		"UPDATE incsync.checkpoints SET quiet = NULL, in_step = in_step AND NOT $2::boolean, table_missing = $2::boolean, gapless = $3::boolean,"
		" local_sources = $4::oid[] WHERE stream = $1 AND (table_missing, gapless, local_sources::oid[])"
		" IS DISTINCT FROM ($2::boolean, $3::boolean, $4::oid[])",
		stream_name(stream), bool_to_text(facts->table_missing), facts->gapless,
		oids_to_array_text(facts->local_tables));
}
