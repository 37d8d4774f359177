/*
 * What a pass saw of its source as it began: looking, saving and loading.
 */
#include "postgres.h"

#include "common/document.h"
#include "source/state.h"
#include "source/types.h"

/* A server discards its statistics whenever it starts by replaying WAL. */
#define SERVER_COLUMNS \
	"(pg_control_system()).system_identifier," \
	" date_part('epoch', (pg_stat_get_archiver()).stats_reset)"

static const char state_query[] =
	"SELECT pg_current_snapshot(), pg_current_xact_id_if_assigned(), pg_is_in_recovery(),"
	" date_part('epoch', pg_postmaster_start_time()),"
	" (SELECT oid FROM pg_database WHERE datname = current_database()), %s";

static char *
state_sql(const SourceTable *table)
{
	return psprintf(state_query, table->may_identify_server ? SERVER_COLUMNS : "0, 0");
}

/* For a caller that will observe it before anything that must come later. */
void
source_state_ask_early(Reader *reader, const SourceTable *table)
{
	reader_ask_early(reader, QUERY_CATALOG, state_sql(table));
}

/* Leaves out what takes a cursor: the floor, the transactions and the witness. */
SourceState *
source_state_observe(Reader *reader, const SourceTable *table)
{
	TextRows *rows = reader_query(reader, QUERY_CATALOG, state_sql(table));
	SourceState *state = palloc0(sizeof(SourceState));

	xids_parse(&state->xids, rows_required(rows, 0, 0));
	state->xids.own = xid_from_text(rows_text(rows, 0, 1));
	state->xids.of_standby = rows_bool(rows, 0, 2);
	state->started_at = rows_text(rows, 0, 3);
	state->identity =
		psprintf("%s/%s/%u", rows_required(rows, 0, 5), rows_required(rows, 0, 4), table->oid);
	state->recovered_at = table->may_identify_server ? rows_text(rows, 0, 6) : state->started_at;
	state->storage = table->storage;
	return state;
}

/* After a crash or a failover, a server may hand out ids that an earlier state saw end. */
bool
source_state_continues_xids(const SourceState *before, const SourceState *now)
{
	if (before->identity == NULL)
		return true;
	return same_text(before->identity, now->identity) &&
		   same_text(before->recovered_at, now->recovered_at) &&
		   before->xids.next <= now->xids.next;
}

void
source_state_note_columns(SourceState *state, const List *columns)
{
	foreach_ptr (const SourceColumn, column, columns)
	{
		state->column_types =
			lappend(state->column_types,
					psprintf("%s %s", column->name,
							 type_is_integer(column->base_type) ? "integer"
																: column->base_type_name.table));
		state->column_numbers =
			lappend(state->column_numbers, psprintf("%s %d", column->name, column->number));
	}
}

static bool
has_all(const List *names, const List *wanted)
{
	foreach_ptr (const char, name, wanted)
		if (!names_contain(names, name))
			return false;
	return true;
}

/*
 * Whether a copied column is new, has another type, or was dropped and added again.  For
 * partitions, whether their form has changed.
 */
bool
source_state_gained_column(const SourceState *before, const SourceState *now)
{
	if (before->file_form != NULL)
		return !same_text(before->file_form, now->file_form);
	return before->column_types != NIL && (!has_all(before->column_types, now->column_types) ||
										   (same_text(before->identity, now->identity) &&
											!has_all(before->column_numbers, now->column_numbers)));
}

static char *
number_member(const char *key, uint64 number)
{
	return document_text_member(key, xid_to_text(number));
}

static char *
transaction_to_json(const OpenTransaction *transaction)
{
	List *members = list_make3(document_text_member("id", transaction->id),
							   number_member("pid", transaction->pid),
							   document_text_member("floor", transaction->floor));

	return document_object(
		list_concat(members, list_make5(number_member("is_caller", transaction->is_caller),
										number_member("lowest_xid", transaction->lowest_xid),
										number_member("is_writer", transaction->is_writer),
										number_member("is_own", transaction->is_own),
										number_member("generation", transaction->generation))));
}

static OpenTransaction *
transaction_from_json(Document *object)
{
	OpenTransaction *transaction = palloc(sizeof(OpenTransaction));

	*transaction = (OpenTransaction){
		.id = document_text(object, "id"),
		.pid = (int) document_number(object, "pid"),
		.floor = document_text(object, "floor"),
		.lowest_xid = document_number(object, "lowest_xid"),
		.is_writer = document_number(object, "is_writer") != 0,
		.is_own = document_number(object, "is_own") != 0,
		.is_caller = document_number(object, "is_caller") != 0,
		.generation = (int) document_number(object, "generation"),
	};
	return transaction;
}

char *
source_state_to_json(const SourceState *state)
{
	const XidSnapshot *xids = &state->xids;
	const Witness *witness = &state->witness;
	List *transactions = NIL;
	List *members;

	foreach_ptr (const OpenTransaction, transaction, state->transactions)
		transactions = lappend(transactions, transaction_to_json(transaction));

	members = list_make4(document_text_member("identity", state->identity),
						 document_text_member("started_at", state->started_at),
						 document_text_member("recovered_at", state->recovered_at),
						 document_texts_member("storage", state->storage));
	members = list_concat(members, list_make5(number_member("oldest_xid", xids->oldest),
											  number_member("next_xid", xids->next),
											  document_texts_member("running_xids", xids->running),
											  number_member("own_xid", xids->own),
											  number_member("is_standby", xids->of_standby)));
	members =
		list_concat(members, list_make3(document_text_member("floor", state->floor),
										document_text_member("skipped_below", state->skipped_below),
										document_objects_member("transactions", transactions)));
	members =
		list_concat(members, list_make4(document_text_member("witness_order", witness->key_order),
										document_texts_member("witness_key", witness->key),
										document_text_member("witness_cursor", witness->cursor),
										document_text_member("witness_version", witness->version)));
	members = list_concat(
		members, list_make3(number_member("follows_xids", state->follows_xids),
							document_texts_member("column_types", state->column_types),
							document_texts_member("column_numbers", state->column_numbers)));
	if (state->file_form != NULL)
		members = lappend(members, document_text_member("file_form", state->file_form));
	if (state->ledger.pass != NULL)
		members = list_concat(
			members, list_make4(document_text_member("ledger_pass", state->ledger.pass),
								document_text_member("ledger_floor", state->ledger.floor),
								document_texts_member("ledger_columns", state->ledger.columns),
								document_text_member("ledger_form", state->ledger.form)));
	return document_object(members);
}

/* NULL gives NULL. */
SourceState *
source_state_from_json(const char *json)
{
	SourceState *state;
	Document *object;

	if (json == NULL)
		return NULL;

	object = document_parse(json);
	state = palloc(sizeof(SourceState));
	*state = (SourceState){
		.identity = document_text(object, "identity"),
		.started_at = document_text(object, "started_at"),
		.recovered_at = document_text(object, "recovered_at"),
		.storage = document_texts(object, "storage"),
		.xids.oldest = document_number(object, "oldest_xid"),
		.xids.next = document_number(object, "next_xid"),
		.xids.running = document_texts(object, "running_xids"),
		.xids.own = document_number(object, "own_xid"),
		.xids.of_standby = document_number(object, "is_standby") != 0,
		.floor = document_text(object, "floor"),
		.follows_xids = document_number(object, "follows_xids") != 0,
		.column_types = document_texts(object, "column_types"),
		.column_numbers = document_texts(object, "column_numbers"),
		.skipped_below = document_text(object, "skipped_below"),
		.witness.key_order = document_text(object, "witness_order"),
		.witness.key = document_texts(object, "witness_key"),
		.witness.cursor = document_text(object, "witness_cursor"),
		.witness.version = document_text(object, "witness_version"),
		.file_form = document_text(object, "file_form"),
		.ledger.pass = document_text(object, "ledger_pass"),
		.ledger.floor = document_text(object, "ledger_floor"),
		.ledger.columns = document_texts(object, "ledger_columns"),
		.ledger.form = document_text(object, "ledger_form"),
	};
	foreach_ptr (Document, document, document_objects(object, "transactions"))
		state->transactions = lappend(state->transactions, transaction_from_json(document));
	return state;
}
