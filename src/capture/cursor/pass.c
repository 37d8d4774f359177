/*
 * Deciding which cursor range a run reads.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "capture/cursor/ledger.h"
#include "capture/cursor/pass.h"
#include "capture/cursor/split.h"
#include "catalog/ledgers.h"
#include "catalog/standings.h"
#include "common/settings.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "run/order.h"
#include "source/definitions.h"
#include "source/deparse.h"

typedef struct Preparation
{
	const StreamPlan *plan;
	PassRequest *request;
	Checkpoint *checkpoint;
	Destination *destination;
	SourceState *now;
	WitnessColumns witness_columns;
} Preparation;

Warning *
warn_of_null_cursors(const StreamPlan *plan)
{
	return make_warning(
		psprintf(stream_keeping(plan->stream) == KEEP_PARTITIONS
					 ? "changes to rows whose cursor column \"%s\" is NULL go unnoticed"
					 : "rows whose cursor column \"%s\" is NULL are skipped",
				 plan->cursor->column->name),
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

static void
add_warning(const Preparation *preparation, Warning *warning)
{
	preparation->request->warnings = lappend(preparation->request->warnings, warning);
}

/* Returns whether the checkpoint still holds. */
static bool
heed(const Preparation *preparation, Continuity continuity)
{
	if (continuity.warning != NULL)
		add_warning(preparation, continuity.warning);
	if (continuity.must_start_over)
		checkpoint_start_over(preparation->checkpoint);
	preparation->checkpoint->deletes_pending |= continuity.has_unseen_deletes;
	preparation->now->reads_differences |= continuity.few_rows_differ;
	return !continuity.must_start_over;
}

static Horizon
current_horizon(const Preparation *preparation)
{
	return horizon_after(preparation->plan, preparation->checkpoint, preparation->now);
}

static WitnessColumns
witness_columns(const Destination *destination)
{
	const StreamPlan *plan = destination->plan;
	WitnessColumns columns = {plan->cursor, source_row_identity(plan->table),
							  plan_read_columns(plan, destination->shape)};

	if (columns.key == NIL)
		columns.key = plan_source_key(plan);
	if (destination->partition_column != NULL)
		columns.content = list_append_unique_ptr(columns.content, destination->partition_column);
	return columns;
}

/* Those whose coming makes a pass read all rows again.  Rows without a key would come twice. */
static List *
watched_columns(const Preparation *preparation)
{
	const StreamPlan *plan = preparation->plan;
	List *columns = list_copy(preparation->witness_columns.content);

	if (!preparation->destination->takes_rows_again)
		return NIL;

	foreach_ptr (const char, name,
				 plan->transform ? shape_read_names(preparation->destination->shape) : NIL)
		columns = lappend(columns, source_column_find(plan->output, name));
	return columns;
}

/* While the key had no index, the log may have got the delete of one of two rows that shared it. */
static List *
key_index_facts(const StreamPlan *plan)
{
	const List *key = plan_source_key(plan);

	foreach_ptr (const UniqueIndex, index,
				 plan->cursor->kind == CURSOR_LOG ? plan->table->unique_indexes : NIL)
		if (key != NIL && list_length(index->names) == list_length(key))
		{
			bool is_of_key = true;

			foreach_ptr (const SourceColumn, column, key)
				is_of_key &= names_contain(index->names, column->original_name);
			if (is_of_key)
				return list_make1(psprintf("index 0=%u", index->oid));
		}
	return NIL;
}

static void
note_premises(const Preparation *preparation)
{
	const StreamPlan *plan = preparation->plan;
	const Destination *destination = preparation->destination;
	Premises *premises = &preparation->now->premises;

	premises_note_columns(premises, watched_columns(preparation));
	premises->definitions =
		list_concat(definitions_of_source(plan->reader, plan->table), key_index_facts(plan));
	if (stream_finds_by_key(plan->stream) && !plan_key_is_traced(plan))
		premises_note_keys(premises, plan->table);
	if (stream_keeping(plan->stream) == KEEP_PARTITIONS)
		premises->file_form = destination->form;
	else if (destination->form != NULL)
		premises->column_types = lappend(premises->column_types, destination->form);
	if (destination->methods->premises != NULL)
		premises->destination =
			lappend(destination->methods->premises(destination),
					psprintf("actions 0=" INT64_FORMAT, preparation->checkpoint->actions));
}

/* Without a key, reading rows again under the same pass would append them again. */
static bool
pass_can_go_on(const Preparation *preparation, const Pass *pass)
{
	const StreamPlan *plan = preparation->plan;

	if (pass->split != NULL && !split_can_resume(preparation->destination, pass))
		return false;
	if (plan_uses_ledger(plan) && !ledger_can_resume(plan, pass))
		return false;
	return stream_finds_by_key(plan->stream) || stream_keeping(plan->stream) == KEEP_PARTITIONS ||
		   plan_can_resume(plan, preparation->destination, pass);
}

/* Since a saved state, which may be NULL. */
static PremiseChanges
changes_since(const Preparation *preparation, const char *state)
{
	if (state == NULL)
		return (PremiseChanges){0};
	return premises_compare(&source_state_from_json(state)->premises, &preparation->now->premises);
}

static bool
may_have_copied_left_out_child(const Preparation *preparation)
{
	const Checkpoint *checkpoint = preparation->checkpoint;
	const char *state =
		checkpoint->pass ? checkpoint->pass->source_state : checkpoint->source_state;
	const List *left_out = preparation->plan->table->left_out;

	if (left_out == NIL)
		return false;

	foreach_oid (table, changes_since(preparation, state).storage.detached)
		if (list_member_oid(left_out, table))
			return true;
	return state == NULL && !destination_is_empty(preparation->destination);
}

static void
check_unfinished_pass(const Preparation *preparation)
{
	const StreamPlan *plan = preparation->plan;
	Checkpoint *checkpoint = preparation->checkpoint;
	PremiseChanges changes = changes_since(preparation, checkpoint->pass->source_state);

	if (!heed(preparation, continuity_of_premises(&changes, preparation->destination)))
		return;

	if (!continuity_allows_resume(source_state_from_json(checkpoint->pass->source_state),
								  preparation->now, &preparation->witness_columns))
	{
		add_warning(
			preparation,
			make_warning(
				psprintf(
					"source table %s was replaced, reloaded or restored during an unfinished pass, which starts over",
					plan->table->sql_name),
				overwrite_hint(plan->stream)));
		checkpoint->pass = NULL;
	}

	/* The rows that it has delivered lack the new column.  Added files would then have them twice,
	 * and wait for the next pass. */
	if (changes.gained_column && stream_keeping(plan->stream) != KEEP_ROWS)
		checkpoint->pass = NULL;

	/* Its rows may come to have a label that it does not know, and whose renaming it would miss. */
	if (changes.new_labels != NIL && checkpoint->pass != NULL)
	{
		SourceState *at_start = source_state_from_json(checkpoint->pass->source_state);

		at_start->premises.definitions = preparation->now->premises.definitions;
		checkpoint->pass->source_state = source_state_to_json(at_start);
	}
}

static void
report_lost_identity(const StreamPlan *plan)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg(
			 "the key of source table %s has changed, and the transform computes upsert key (%s)",
			 plan->table->sql_name, join_identifiers(plan->stream->key_columns)),
		 errdetail("Rows that now get the same upsert key would become one."),
		 errhint(
			 "Change the transform or upsert_key. If those still tell the rows apart, run: SELECT incsync_reset(%s);",
			 quote_literal_cstr(stream_name(plan->stream)))));
}

/* The checks for lost rows leave those at the checkpoint's value to the pass, which must then read
 * them. */
static void
forget_crowd(Checkpoint *checkpoint)
{
	SourceState *state = source_state_from_json(checkpoint->source_state);

	if (state == NULL || state->crowded_value == NULL)
		return;
	state->crowded_value = NULL;
	checkpoint->source_state = source_state_to_json(state);
}

/* Drop whatever of the saved state no longer holds, as far as that shows without the marks. */
static void
check_saved_state(const Preparation *preparation)
{
	const StreamPlan *plan = preparation->plan;
	Checkpoint *checkpoint = preparation->checkpoint;
	PremiseChanges changes;
	Horizon horizon;

	if (checkpoint->value == NULL && checkpoint->pass == NULL)
		return;

	if (!same_text(checkpoint->cursor_type, cursor_type_name(plan->cursor)))
	{
		(void) heed(
			preparation,
			(Continuity){
				true,
				make_warning(
					psprintf(
						"cursor column %s changed its type or collation, so all rows are read again",
						stream_option(plan->stream, OPT_CURSOR_COLUMN)),
					NULL)});
		return;
	}
	if (preparation->request->check_source == NULL)
		return;

	/* Before any saved value goes to the source, since it may be a label that is gone. */
	changes = changes_since(preparation, checkpoint->value ? checkpoint->source_state : NULL);
	if (!heed(preparation, continuity_of_premises(&changes, preparation->destination)))
		return;

	if (changes.has_lost_identity)
		report_lost_identity(plan);
	if (changes.storage.attached != NIL || changes.storage.rewritten != NIL ||
		destination_may_have_lost_rows(checkpoint, preparation->destination))
		forget_crowd(checkpoint);
	if (checkpoint->pass != NULL && checkpoint->pass->source_state != NULL)
		check_unfinished_pass(preparation);

	horizon = current_horizon(preparation);
	(void) heed(preparation,
				continuity_of_destination(&horizon, checkpoint, preparation->destination,
										  preparation->request->focus));
}

/* Returns false if the source has changed so that the pass must be a first copy. */
static bool
source_continues(const Preparation *preparation, const CursorMarks *marks)
{
	Horizon horizon = current_horizon(preparation);

	/* A reset has accepted the source as it is. */
	return horizon.before == NULL || horizon.before->premises.identity == NULL ||
		   preparation->request->check_source == NULL ||
		   heed(preparation,
				preparation->request->check_source(&horizon, marks, &preparation->witness_columns,
												   preparation->request->focus));
}

/* The order matters: the marks, then the list of transactions, and only then the rows. */
static void
bound_by_values(const Preparation *preparation, Pass *pass)
{
	const StreamPlan *plan = preparation->plan;
	SourceState *now = preparation->now;
	Horizon horizon = current_horizon(preparation);
	CursorMarks marks;
	char *top;

	if (horizon.before != NULL && plan->table->shows_xmin && !horizon_follows_xids(plan))
		witness_ask_early(&preparation->witness_columns, &horizon.before->witness,
						  horizon_lowest_floor(&horizon));
	marks = cursor_read_marks(plan->cursor, preparation->checkpoint->value);
	if (!source_continues(preparation, &marks))
		marks = cursor_read_marks(plan->cursor, NULL);
	pass->from = marks.from;
	pass->to = marks.to;
	pass->next_checkpoint = marks.checkpoint;

	horizon = current_horizon(preparation);
	horizon_list_transactions(&horizon, preparation->request->waiting_pid);
	now->floor = marks.floor;
	now->crowded_value =
		horizon.before && same_text(horizon.before->crowded_value, marks.checkpoint)
			? marks.checkpoint
			: NULL;
	now->skipped_below = horizon.before ? horizon.before->skipped_below : NULL;

	top = marks.largest_is_safe ? marks.largest : marks.checkpoint;
	if (!same_text(now->witness.cursor, top) && !horizon_follows_xids(plan))
		now->witness = witness_choose(&preparation->witness_columns, top);

	preparation->request->skips_nulls = marks.has_nulls && !preparation->checkpoint->overwriting;
	if (preparation->request->skips_nulls)
		add_warning(preparation, warn_of_null_cursors(plan));
	if (marks.largest != NULL && !marks.largest_is_safe)
		add_warning(preparation, warn_of_unsafe_cursors(plan, &marks));
}

static void
bound_by_xids(const Preparation *preparation, Pass *pass)
{
	const XidSnapshot *xids = &preparation->now->xids;
	Horizon horizon;

	(void) source_continues(preparation, NULL);
	horizon = current_horizon(preparation);
	if (horizon.before != NULL)
		pass->from = xid_to_text(xids_lowest_ended(&horizon.before->xids, xids));
	pass->to = pass->next_checkpoint = xid_to_text(xids->next);
}

static Pass *
begin_pass(const Preparation *preparation, char *started_at)
{
	const Cursor *cursor = preparation->plan->cursor;
	Pass *pass = palloc0(sizeof(Pass));

	pass->started_at = started_at;
	if (cursor_has_values(cursor))
		bound_by_values(preparation, pass);
	else if (cursor->kind == CURSOR_XMIN)
		bound_by_xids(preparation, pass);
	else if (cursor->kind == CURSOR_LOG && source_continues(preparation, NULL))
		pass->from = preparation->checkpoint->value;

	if (plan_uses_ledger(preparation->plan))
	{
		Horizon horizon = current_horizon(preparation);

		ledger_plan(&horizon, preparation->witness_columns.content, pass);
	}
	pass->source_state = source_state_to_json(preparation->now);
	pass->into_empty =
		preparation->checkpoint->value == NULL && destination_is_empty(preparation->destination);
	return pass;
}

/* From saved values only, so that a resumed pass reads what it set out to. */
static void
choose_rows(const Preparation *preparation, Pass *pass)
{
	const Cursor *cursor = preparation->plan->cursor;
	const Checkpoint *checkpoint = preparation->checkpoint;
	SourceState *at_start = source_state_from_json(pass->source_state);
	Horizon horizon =
		horizon_after(preparation->plan, checkpoint, at_start ? at_start : preparation->now);

	pass->reads_differences = horizon.now->reads_differences && !pass->into_empty;
	pass->reads_all =
		checkpoint->value == NULL && (checkpoint->overwriting || !cursor_has_values(cursor));

	/* Newer rows may need newer parents again.  What this leaves out, the next pass reads. */
	if (cursor->kind == CURSOR_XMIN && pass->awaits_parents && at_start != NULL &&
		at_start->xids.own == 0 && !checkpoint->overwriting)
		pass->conditions = list_make1(psprintf(
			"NOT %s", xids_written_since(cursor->reader, xids_first_unseen(&at_start->xids))));
	if (plan_uses_ledger(preparation->plan))
		ledger_choose_rows(&horizon, pass);
	if (checkpoint->value != NULL && !(plan_uses_ledger(preparation->plan) &&
									   stream_keeping(preparation->plan->stream) == KEEP_ROWS))
	{
		pass->lowest =
			cursor_has_values(cursor) ? horizon_lowest_to_read(&horizon, pass->from) : NULL;

		pass->conditions = lappend(
			pass->conditions,
			horizon_rows_to_read(&horizon, pass->from,
								 source_state_continues_xids(horizon.now, preparation->now)));
	}
	if (cursor_has_values(cursor) && !pass->reads_all)
		pass->conditions =
			list_concat(pass->conditions, pass->to ? cursor_range_conditions(cursor, NULL, pass->to)
												   : list_make1("false"));
}

/* The stream's checkpoint, with its unfinished pass or else a new one.  Saves nothing. */
Checkpoint *
pass_prepare(const StreamPlan *plan, PassRequest *request)
{
	char *started_at = now_as_fixed_text();
	Checkpoint *checkpoint = checkpoint_load(plan->stream);
	Destination *destination = destination_open(plan, AccessShareLock);
	Preparation preparation = {plan,
							   request,
							   checkpoint,
							   destination,
							   source_state_observe(plan->reader, plan->table),
							   witness_columns(destination)};

	note_premises(&preparation);
	preparation.now->follows_xids = horizon_follows_xids(plan);
	request->has_misplaced_rows = may_have_copied_left_out_child(&preparation);

	if (request->overwrite)
	{
		checkpoint_start_over(checkpoint);
		checkpoint->overwriting = true;
	}
	if (checkpoint->overwriting || stream_removes_rows(plan->stream))
		deletes_check_possible(plan, checkpoint->overwriting);

	check_saved_state(&preparation);
	request->is_resumed =
		checkpoint->pass != NULL && pass_can_go_on(&preparation, checkpoint->pass);
	if (!request->is_resumed)
		checkpoint->pass = begin_pass(&preparation, started_at);
	choose_rows(&preparation, checkpoint->pass);
	reader_forget_early_queries(plan->reader);

	checkpoint->cursor_type = cursor_type_name(plan->cursor);

	checkpoint->destination_storage = destination_storage(destination);
	checkpoint->destination_has_rows &=
		checkpoint->value != NULL || pass_has_begun(checkpoint->pass);
	destination_close(destination);
	return checkpoint;
}

/* SQL for the rows that the destination may lack or have in an older state, in the middle of the
 * pass. */
List *
pass_stale_rows(const StreamPlan *plan, const Checkpoint *checkpoint, bool has_only_own_rows)
{
	const Pass *pass = checkpoint->pass;
	SourceState *now = source_state_observe(plan->reader, plan->table);
	Horizon horizon = horizon_after(plan, checkpoint, now);

	if (horizon.before == NULL && has_only_own_rows && pass->next_checkpoint != NULL)
		horizon =
			(Horizon){plan, pass->next_checkpoint, source_state_from_json(pass->source_state), now};

	if (horizon.before != NULL)
		return list_make1(horizon_unsettled_rows(&horizon));
	return pass->reads_all ? NIL : cursor_range_conditions(plan->cursor, NULL, NULL);
}

/* The planner knows a table's size, but not how many of its rows have just changed. */
int64
pass_estimate_rows(const StreamPlan *plan, const Pass *pass)
{
	char *from = deparse_from(plan_table_of_pass(plan, pass));
	const char *found;
	char *sql;

	if (pass->from != NULL)
	{
		sql = psprintf("SELECT pg_catalog.count(*) FROM %s WHERE %s", from,
					   join_conditions(pass->conditions));
		return rows_int(reader_query(plan->reader, QUERY_DATA, sql), 0, 0);
	}

	sql = psprintf("EXPLAIN (FORMAT json) SELECT FROM %s", from);
	found =
		strstr(rows_required(reader_query(plan->reader, QUERY_DATA, sql), 0, 0), "\"Plan Rows\":");
	return found ? strtoll(strchr(found, ':') + 1, NULL, 10) : 0;
}

/* What the stamps of the pass's rows say.  All rows of a snapshot have one time. */
Provenance
pass_provenance(const Stream *stream, const Checkpoint *checkpoint, int64 run_id)
{
	if (stream_keeping(stream) == KEEP_SNAPSHOTS)
		return (Provenance){run_id, true, checkpoint->pass->started_at};
	return (Provenance){run_id, checkpoint->fresh_as_of == NULL};
}

/* Saves the checkpoint, for a repair or backfill whose rows no pass knows of. */
void
pass_note_other_writes(const Stream *stream, Checkpoint *checkpoint)
{
	if (checkpoint->pass != NULL)
		checkpoint->pass->into_empty = false;
	checkpoint_save(stream, checkpoint);
	standings_save_in_step(list_make1(unconstify(Stream *, stream)), false);
	ledgers_drop_others(stream, NULL);
}

static char *
without_columns(const char *json)
{
	SourceState *state = source_state_from_json(json);

	if (state == NULL)
		return NULL;
	premises_forget_columns(&state->premises);
	return source_state_to_json(state);
}

/* For a new transform whose columns are not to be filled in for the stored rows. */
void
pass_accept_new_columns(const Stream *stream)
{
	Checkpoint *checkpoint = checkpoint_load(stream);

	checkpoint->source_state = without_columns(checkpoint->source_state);
	if (checkpoint->pass != NULL)
	{
		checkpoint->pass->source_state = without_columns(checkpoint->pass->source_state);
		checkpoint->pass->into_empty &= !stream_keeps_history(stream);
	}
	checkpoint_save(stream, checkpoint);
}

/* Moves the checkpoint past its pass, in the current memory context.  Saves nothing. */
void
pass_end(const StreamPlan *plan, Checkpoint *checkpoint)
{
	Pass *pass = checkpoint->pass;

	if (pass->rows > CROWD_ROWS && cursor_has_values(plan->cursor) && pass->source_state != NULL)
	{
		SourceState *state = source_state_from_json(pass->source_state);

		state->crowded_value = pass->next_checkpoint;
		pass->source_state = source_state_to_json(state);
	}
	checkpoint_end_pass(checkpoint);
}
