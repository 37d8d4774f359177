/*
 * Noticing that a source is no longer the one that a checkpoint describes.
 *
 * Cheap signs say when to look closer.  Most have an innocent cause too: VACUUM FULL gives a
 * table a new file as TRUNCATE does, and a failover looks like a restore.  So the fate of
 * the witness row, and then checksums, decide.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "capture/cursor/continuity.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "run/quarantine.h"
#include "source/deparse.h"

typedef struct Signs
{
	bool replaced;	/* another cluster, database or table */
	bool rewound;	/* transaction ids have gone back */
	bool recovered; /* from a crash or a backup, or it is another server */
	bool restarted;
	bool rewritten;		/* a table has a new file */
	bool reloaded;		/* and no row is older than the last pass */
	List *attached;		/* OIDs of new partitions, if any has rows */
	bool backwards;		/* new rows are below the checkpoint */
	bool gained_column; /* these two as in PremiseChanges */
	List *new_columns;
} Signs;

static bool
can_compare(const StreamPlan *plan)
{
	return destination_of(plan->stream)->compares_rows;
}

static bool
any_row_meets(const Cursor *cursor, const List *conditions)
{
	return rows_bool(reader_query(cursor->reader, QUERY_DATA,
								  psprintf("SELECT %s", deparse_exists(cursor->table, conditions))),
					 0, 0);
}

/* False where xmin cannot tell. */
static bool
all_rows_are_new(const Cursor *cursor, const SourceState *before)
{
	return cursor->table->shows_xmin &&
		   !any_row_meets(
			   cursor,
			   list_make1(psprintf("NOT %s", xids_written_after(cursor->reader, &before->xids))));
}

static bool
any_has_rows(Reader *reader, const List *tables)
{
	return tables != NIL &&
		   rows_bool(
			   reader_query(
				   reader, QUERY_CATALOG,
				   psprintf("SELECT bool_or(pg_relation_size(t) > 0) FROM unnest('%s'::oid[]) t",
							oids_to_array_text(tables))),
			   0, 0);
}

static Signs
compare_states(const Cursor *cursor, const SourceState *before, const SourceState *now)
{
	PremiseChanges changes = premises_compare(&before->premises, &now->premises);
	Signs signs = {.replaced = changes.is_replaced,
				   .gained_column = changes.gained_column,
				   .new_columns = changes.new_columns};

	if (signs.replaced)
		return signs;

	signs.rewound = now->xids.next < before->xids.next;
	signs.recovered = !same_text(before->recovered_at, now->recovered_at);
	signs.restarted = !same_text(before->started_at, now->started_at);
	signs.rewritten = changes.storage.rewritten != NIL;
	signs.reloaded = signs.rewritten && all_rows_are_new(cursor, before);
	if (any_has_rows(cursor->reader, changes.storage.attached))
		signs.attached = changes.storage.attached;
	return signs;
}

/* With these, the table's past is not the one that was read. */
static bool
signs_are_sure(const Signs *signs)
{
	return signs->replaced || signs->reloaded || signs->rewound;
}

static char *
describe_signs(const StreamPlan *plan, const Signs *signs)
{
	const char *name = plan->table->sql_name;

	if (signs->replaced)
		return psprintf("source table %s was recreated or restored, or is in another database",
						name);
	if (signs->reloaded)
		return psprintf("source table %s was truncated or rewritten", name);
	if (signs->rewound)
		return psprintf("the server of source table %s has gone back to an earlier state", name);
	if (signs->backwards)
		return psprintf("the cursor of source table %s has gone backwards", name);
	if (signs->attached != NIL)
		return psprintf("source table %s has gained a partition with rows in it", name);
	if (signs->rewritten)
		return psprintf("the storage of source table %s was truncated or rewritten", name);
	return psprintf("the server of source table %s was restarted, restored or replaced", name);
}

static void
report_changed_source(const Horizon *horizon, const Signs *signs, const char *evidence)
{
	const Stream *stream = horizon->plan->stream;

	ereport(
		ERROR,
		(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg_internal("%s", describe_signs(horizon->plan, signs)),
		 errdetail("%s, so checkpoint %s no longer holds.", evidence, horizon->checkpoint),
		 errhint(
			 "%s To read it all again and keep the rows that it lacks, run: SELECT incsync_reset(%s);",
			 overwrite_hint(stream), quote_literal_cstr(stream_name(stream)))));
}

static Continuity
start_over_because(const StreamPlan *plan, const Signs *signs, const char *evidence)
{
	const char *name = quote_literal_cstr(stream_name(plan->stream));

	if (!can_compare(plan) && stream_keeping(plan->stream) == KEEP_ROWS)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg_internal("%s", describe_signs(plan, signs)),
			 errdetail("It has rows below the checkpoint that may be in no file."),
			 errhint(
				 "To write all rows anew, run: SELECT incsync_run(%s, overwrite => true); To go on from a cursor value, run: SELECT incsync_reset(%s, value);",
				 name, name)));
	return (Continuity){true,
						make_warning(psprintf("%s%s, so all rows are read again",
											  describe_signs(plan, signs), evidence),
									 overwrite_hint(plan->stream)),
						.few_rows_differ = true};
}

/* Compares the rows that the checkpoint claims are delivered.  Rejected ones never were. */
Verification
audit_settled_rows(const Horizon *horizon, bool only_keys, RowFocus *focus)
{
	const Cursor *cursor = horizon->plan->cursor;
	CompareRequest request = {focus, only_keys, .skips_extra = true,
							  .left_out = horizon_unsettled_rows(horizon),
							  .rejected = rejected_rows_condition(horizon->plan)};

	if (cursor_has_values(cursor))
		request.left_out = psprintf("(%s) OR (%s) IS NOT TRUE", request.left_out,
									cursor_floor_condition(cursor, horizon->before->skipped_below));
	return destination_of(horizon->plan->stream)->compare(horizon->plan, &request);
}

/* Such a stream scans the whole table in any case, so it starts over at any doubt.  A repacked
 * partition has only new xmins. */
static Continuity
continuity_by_xids(const Horizon *horizon, const Signs *signs)
{
	if (signs_are_sure(signs))
		return start_over_because(horizon->plan, signs, "");
	return (Continuity){signs->recovered || signs->restarted || signs->attached != NIL,
						.few_rows_differ = signs->rewritten || signs->attached != NIL};
}

/* Deleting the newest rows also lowers the largest value, but leaves an old row on top. */
static bool
cursor_went_backwards(const Horizon *horizon, const CursorMarks *marks, WitnessFate fate)
{
	const Cursor *cursor = horizon->plan->cursor;
	const SourceState *before = horizon->before;
	char *is_settled =
		psprintf("NOT %s", cursor_floor_condition(cursor, horizon_lowest_floor(horizon)));

	if (marks->largest == NULL)
		return false;

	if (marks->largest_is_safe && !same_text(marks->largest, marks->checkpoint) &&
		!same_text(marks->largest, before->witness.cursor) &&
		any_row_meets(
			cursor,
			list_make3(join_conditions(cursor_range_conditions(cursor, marks->largest, NULL)),
					   is_settled,
					   cursor->table->shows_xmin ? xids_written_after(cursor->reader, &before->xids)
												 : "true")))
		return true;

	return fate != WITNESS_INTACT && fate != WITNESS_MOVED && all_rows_are_new(cursor, before) &&
		   any_row_meets(cursor, list_make1(is_settled));
}

static bool
has_settled_rows(const Horizon *horizon)
{
	const Cursor *cursor = horizon->plan->cursor;

	return any_row_meets(
		cursor,
		list_make1(psprintf("NOT %s", cursor_floor_condition(cursor, horizon->checkpoint))));
}

static bool
most_keys_are_gone(const StreamPlan *plan, RowFocus *focus)
{
	Verification keys =
		destination_of(plan->stream)
			->compare(plan, &(CompareRequest){focus, .only_keys = true, .skips_missing = true});

	return keys.extra > keys.destination_rows / 2;
}

/*
 * Returns whether the table shows little of its past: the witness is lost, or a new row may
 * have taken its key.  ALTER TABLE also writes every row anew, but keeps the keys.
 */
static bool
past_is_in_doubt(const Horizon *horizon, const Signs *signs, WitnessFate fate, RowFocus *focus)
{
	if (fate == WITNESS_LOST && (signs->replaced || signs->rewound))
		report_changed_source(horizon, signs, "The last row that was delivered is gone");

	if (!signs_are_sure(signs) || fate == WITNESS_INTACT || fate == WITNESS_REWRITTEN)
		return false;
	if (fate != WITNESS_LOST && !signs->rewound && has_settled_rows(horizon))
		return false;

	if (!signs->rewound && most_keys_are_gone(horizon->plan, focus))
		report_changed_source(horizon, signs, "Most of the rows that were delivered are gone");
	return true;
}

/* After VACUUM FULL no value has changed, so one that a trigger here has changed must not count. */
static int64
count_settled_differences(const Horizon *horizon, const Signs *signs, WitnessFate fate,
						  RowFocus *focus)
{
	const SourceTable *table = horizon->plan->table;
	bool server_changed = signs->recovered || signs->restarted;
	bool was_vacuumed = signs->rewritten && table->shows_xmin && list_length(table->storage) == 1 &&
						!signs_are_sure(signs) && !server_changed && !signs->backwards;
	Verification audit = audit_settled_rows(horizon, was_vacuumed, focus);
	int64 count = audit.missing + (was_vacuumed ? 0 : audit.different);

	if (count > 0 && (fate == WITNESS_LOST ? server_changed || signs->reloaded
										   : fate == WITNESS_REWRITTEN && signs_are_sure(signs)))
		report_changed_source(
			horizon, signs,
			psprintf("Of its rows below the checkpoint, the destination lacks " INT64_FORMAT
					 " and has " INT64_FORMAT " with other values",
					 audit.missing, audit.different));
	return count;
}

/* The newest row may just have been deleted.  If not, a sequence may have gone back too. */
static bool
loss_may_be_a_restore(const Horizon *horizon, const Signs *signs)
{
	if (signs->recovered || signs->restarted)
		return true;
	if (!horizon->plan->table->shows_xmin)
		return signs->rewritten;
	return signs->backwards && all_rows_are_new(horizon->plan->cursor, horizon->before);
}

/* Files cannot be compared with.  Reading partitions again rewrites only those that differ. */
static Continuity
weigh_signs_for_files(const Horizon *horizon, const Signs *signs, WitnessFate fate)
{
	const Cursor *cursor = horizon->plan->cursor;
	bool is_same_past =
		fate == WITNESS_INTACT || fate == WITNESS_REWRITTEN || fate == WITNESS_MOVED;

	if (stream_keeping(horizon->plan->stream) == KEEP_PARTITIONS && !signs_are_sure(signs) &&
		!signs->backwards && signs->attached == NIL && fate == WITNESS_INTACT)
		return (Continuity){0};
	if (stream_keeping(horizon->plan->stream) == KEEP_PARTITIONS || signs->backwards ||
		(signs->rewound && !is_same_past) ||
		(signs_are_sure(signs) && !is_same_past &&
		 any_row_meets(cursor,
					   list_make1(psprintf("NOT %s", cursor_floor_condition(
														 cursor, horizon_lowest_floor(horizon)))))))
		return start_over_because(horizon->plan, signs, "");
	return (Continuity){0};
}

static Continuity
weigh_signs(const Horizon *horizon, const Signs *signs, WitnessFate fate, RowFocus *focus)
{
	const StreamPlan *plan = horizon->plan;
	bool is_in_doubt = past_is_in_doubt(horizon, signs, fate, focus);
	int64 differences = count_settled_differences(horizon, signs, fate, focus);

	if (differences > 0)
		return start_over_because(plan, signs,
								  psprintf(", and " INT64_FORMAT
										   " of its rows below the checkpoint differ",
										   differences));
	if (is_in_doubt || (fate == WITNESS_LOST && loss_may_be_a_restore(horizon, signs)))
		return start_over_because(
			plan, signs,
			fate == WITNESS_LOST ? ", and the last row that was delivered is gone" : "");
	if (signs->replaced)
		return (Continuity){
			false, make_warning(psprintf("%s; its rows below the checkpoint match the destination",
										 describe_signs(plan, signs)),
								overwrite_hint(plan->stream))};
	return (Continuity){0};
}

/* Checksums would only show what is known: that the stored rows lack the column's values. */
static Continuity
start_over_for_column(const Horizon *horizon, const Signs *signs, WitnessFate fate, RowFocus *focus)
{
	if ((!horizon_follows_xids(horizon->plan) && past_is_in_doubt(horizon, signs, fate, focus)) ||
		signs->replaced)
		return start_over_because(horizon->plan, signs, "");
	return (Continuity){
		true,
		make_routine_warning("a column is new or has another type, so all rows are read again")};
}

static bool
attached_rows_are_old(const Horizon *horizon, const Signs *signs)
{
	const Cursor *cursor = horizon->plan->cursor;

	return any_row_meets(
		cursor,
		list_make2(psprintf("NOT %s", cursor_floor_condition(cursor, horizon->checkpoint)),
				   psprintf("s.tableoid OPERATOR(pg_catalog.=) ANY ('%s'::pg_catalog.oid[])",
							oids_to_array_text(signs->attached))));
}

/* Files that are only added cost much to replace, and readers take a column that they lack as NULL.
 */
bool
settled_rows_have_values(const Horizon *horizon, const List *column_names)
{
	List *tests = NIL;

	foreach_ptr (const char, name, column_names)
	{
		const SourceColumn *column = plan_origin(horizon->plan, name);

		if (source_column_find(horizon->plan->output, name) != NULL)
			tests =
				lappend(tests, column && !(horizon->before &&
										   premises_have_column(&horizon->before->premises, name))
								   ? deparse_null_test(column, false)
								   : "true");
	}
	return tests != NIL &&
		   any_row_meets(horizon->plan->cursor,
						 list_make2(psprintf("(%s)", join_strings(tests, " OR ")),
									psprintf("(%s) IS NOT TRUE", horizon_newer_rows(horizon))));
}

/*
 * The ContinuityCheck of a cursor.  Raises an error where reading on could put
 * unrelated rows over the stored ones.  Keeps the witness if it still serves.
 */
Continuity
continuity_of_source(const Horizon *horizon, const CursorMarks *marks,
					 const WitnessColumns *columns, RowFocus *focus)
{
	const StreamPlan *plan = horizon->plan;
	const SourceState *before = horizon->before;
	WitnessFate fate = WITNESS_NONE;
	Signs signs = compare_states(plan->cursor, before, horizon->now);
	bool gained_column = signs.gained_column && can_compare(plan);

	if (stream_keeping(plan->stream) == KEEP_ROWS &&
		settled_rows_have_values(horizon, signs.new_columns))
		return (Continuity){
			true, make_routine_warning(
					  "old rows have values in a new column, so all rows are read again")};
	if (stream_keeping(plan->stream) == KEEP_PARTITIONS && signs.gained_column)
		return (Continuity){
			true,
			make_routine_warning(
				"the columns or the format of the files have changed, so all partitions are written again")};

	/* The ledger then has all rows. */
	if (!can_compare(plan) && stream_keeping(plan->stream) == KEEP_ROWS &&
		horizon_follows_xids(plan))
		return (Continuity){0};
	if (horizon_follows_xids(plan))
		return gained_column ? start_over_for_column(horizon, &signs, fate, focus)
							 : continuity_by_xids(horizon, &signs);

	/* In a view, finding a key may take a scan. */
	if (plan->table->shows_xmin || signs_are_sure(&signs) || signs.recovered || signs.restarted ||
		signs.rewritten)
		fate = witness_fate(columns, &before->witness, horizon_lowest_floor(horizon));
	if (gained_column)
		return start_over_for_column(horizon, &signs, fate, focus);
	if (fate == WITNESS_INTACT)
		horizon->now->witness = before->witness;

	if (signs.attached != NIL && plan->table->shows_xmin)
	{
		if (attached_rows_are_old(horizon, &signs))
			return start_over_because(plan, &signs, "");
		signs.attached = NIL;
	}

	signs.backwards = cursor_went_backwards(horizon, marks, fate);
	if (signs_are_sure(&signs) || signs.recovered || signs.rewritten || signs.attached != NIL ||
		signs.backwards || (signs.restarted && fate != WITNESS_INTACT))
		return can_compare(plan) ? weigh_signs(horizon, &signs, fate, focus)
								 : weigh_signs_for_files(horizon, &signs, fate);
	return (Continuity){0};
}

/* Any lesser doubt can wait for the next pass, which compares with the same state. */
bool
continuity_allows_resume(const SourceState *at_start, const SourceState *now,
						 const WitnessColumns *columns)
{
	Signs signs = compare_states(columns->cursor, at_start, now);

	if (signs.replaced || signs.reloaded)
		return false;

	/* It may lack rows that the pass is to read, and the next may be back where this began. */
	if (now->xids.of_standby && signs.restarted && (signs.rewound || !at_start->xids.of_standby))
		return false;
	return !signs.rewound || at_start->witness.key == NIL ||
		   witness_fate(columns, &at_start->witness, at_start->floor) != WITNESS_LOST;
}

/* For what changes stored rows, or the way that the source's read, whatever the capture. */
Continuity
continuity_of_premises(const PremiseChanges *changes, const Destination *destination)
{
	const StreamPlan *plan = destination->plan;
	char *change;

	if (changes->redefined == NULL && changes->disturbed == NULL)
		return (Continuity){0};

	change = changes->redefined
				 ? psprintf("at the source, %s", changes->redefined)
				 : psprintf("in destination %s, %s", destination->name, changes->disturbed);
	if (!destination->takes_rows_again)
		return (Continuity){
			false,
			make_warning(psprintf("%s, and the rows that were appended stay as they are", change),
						 "To append all rows as they now are, call incsync_reset.")};

	return (Continuity){true,
						make_routine_warning(psprintf("%s, so %s rows are read again", change,
													  can_compare(plan) ? "differing" : "all")),
						.has_unseen_deletes = stream_applies_deletes(plan->stream) &&
											  !capture_of(plan->stream)->delivers_events,
						.few_rows_differ = true};
}
