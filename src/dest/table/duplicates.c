/*
 * Mirroring a table that has no key.
 *
 * Its rows are told apart by all their values, and equal ones by counting: the copy must have each
 * as often as the source has it.  Checksums find the ranges in which that is not so, as for a table
 * with a key.  Only their rows are read.  Both sides then number the rows that are equal, and a row
 * without its like and number on the other side is deleted, or inserted.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/names.h"
#include "common/query.h"
#include "common/settings.h"
#include "common/stage.h"
#include "dest/table/compare.h"
#include "dest/table/duplicates.h"
#include "dest/table/execute.h"
#include "dest/table/fragments.h"
#include "dest/table/referrers.h"
#include "dest/table/statements.h"
#include "dest/table/table.h"
#include "run/deletes.h"
#include "run/quarantine.h"

#define IS_SAME_ROW \
	"here.image OPERATOR(pg_catalog.=) b.image AND here.number OPERATOR(pg_catalog.=) b.number"

typedef struct Tally
{
	Sink sink; /* for the source's rows */
	Comparison *comparison;
	TupleDesc descriptor;
	Tuplestorestate *stage;
	char *sides; /* SQL for both, with their numbers */
	int64 missing;
	int64 extra;
} Tally;

static void
stage_rows(Sink *sink, const Batch *batch)
{
	Tally *tally = (Tally *) sink;

	for (int row = 0; row < batch->nrows; row++)
		stage_add(tally->stage, tally->descriptor, batch, row, ROW_NEW);
}

static char *
numbered_rows(const char *outputs, const List *values, const char *from)
{
	return psprintf(
		"SELECT *, pg_catalog.row_number() OVER (PARTITION BY image) AS number FROM (SELECT %s,"
		" pg_catalog.sha256(pg_catalog.convert_to(ROW(%s)::pg_catalog.text, pg_catalog.getdatabaseencoding())) AS image FROM %s) r",
		outputs, join_strings(values, ", "), from);
}

static char *
describe_sides(const Comparison *comparison)
{
	const Target *target = comparison->target;
	List *staged = NIL;
	List *stored = NIL;

	for (int column = 0; column < target->shape.nread; column++)
	{
		staged = lappend(staged, staged_value(column));
		stored = lappend(stored, stored_value(target, column));
	}
	return psprintf("WITH there AS MATERIALIZED (%s), here AS MATERIALIZED (%s)",
					numbered_rows("b.*", staged, STAGE_NAME " AS b"),
					numbered_rows("d.tableoid AS part, d.ctid AS place", stored,
								  psprintf("%s WHERE %s", comparison->stored.from,
										   join_conditions(checksum_conditions(
											   &comparison->stored, &comparison->differing)))));
}

/* Returns how many rows it has processed. */
static int64
execute(const Tally *tally, const char *sql)
{
	int level = settings_push();
	DestReceiver nowhere = row_receiver(None_Receiver->receiveSlot);
	int64 processed;

	/* The planner knows nothing of either side. */
	settings_set("enable_nestloop", "off");
	settings_set("work_mem", STAGE_SORT_MEMORY);
	settings_set("jit", "off");
	processed = target_execute_printing(tally->comparison->target, tally->stage, tally->descriptor,
										psprintf("%s%s", tally->sides, sql), &nowhere);
	settings_pop(level);
	return processed;
}

#define MISSING_ROWS \
	"SELECT * FROM there AS b WHERE NOT EXISTS (SELECT FROM here WHERE " IS_SAME_ROW ")"
#define EXTRA_ROWS \
	"SELECT * FROM here WHERE NOT EXISTS (SELECT FROM there AS b WHERE " IS_SAME_ROW ")"

static Tally *
tally_begin(const StreamPlan *plan, const char *left_out, LOCKMODE lock, RowFocus *focus,
			int64 *rows_read)
{
	Comparison *comparison = comparison_begin(plan, false, lock, focus);
	Tally *tally = palloc(sizeof(Tally));

	*tally = (Tally){{stage_rows, sink_holds_nothing_back},
					 comparison,
					 stage_descriptor(&comparison->target->shape),
					 stage_create(CurrentMemoryContext),
					 describe_sides(comparison)};
	*rows_read = comparison_read_into(
		comparison,
		(ScanRequest){.shape = &comparison->target->shape,
					  .conditions =
						  left_out ? list_make1(psprintf("(%s) IS NOT TRUE", left_out)) : NIL},
		&tally->sink);
	if (comparison->differing.bits == 0)
	{
		comparison->source_rows = *rows_read;
		comparison->stored_rows = comparison_count_stored(comparison);
	}
	if (comparison->differing.bits == 0 || comparison->differing.ids != NIL)
	{
		tally->missing = execute(tally, " SELECT FROM (" MISSING_ROWS ") m");
		tally->extra = execute(tally, " SELECT FROM (" EXTRA_ROWS ") e");
	}
	return tally;
}

static void
tally_end(const Tally *tally)
{
	tuplestore_end(tally->stage);
	comparison_end(tally->comparison);
}

/* A row that has only changed is deleted too, and the action would take it for one that is gone. */
static void
refuse_delete_actions(const Target *target)
{
	foreach_ptr (const ForeignKey, key, foreign_keys_into_target(target))
		if (action_changes_rows(key->on_delete))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg(
					 "foreign key \"%s\" of %s has an ON DELETE action, but %s is copied without a key",
					 key->name, key->referring_name, target->sql_name),
				 errdetail(
					 "A row that changes is deleted and inserted again, which would set off the action."),
				 errhint(
					 "Give the source's table a primary key, or at the destination run: ALTER TABLE %s DROP CONSTRAINT %s;",
					 key->referring_name, quote_identifier(key->name))));
}

static int64
delete_extra_rows(const Tally *tally)
{
	if (tally->extra == 0)
		return 0;
	refuse_delete_actions(tally->comparison->target);
	return execute(
		tally,
		psprintf(
			" DELETE FROM %s USING (" EXTRA_ROWS
			") e WHERE d.tableoid OPERATOR(pg_catalog.=) e.part AND d.ctid OPERATOR(pg_catalog.=) e.place",
			tally->comparison->stored.from));
}

static int64
insert_missing_rows(const Tally *tally, const List *conditions)
{
	return tally->missing == 0
			   ? 0
			   : execute(tally,
						 psprintf(" %s", insert_statement(tally->comparison->target,
														  psprintf("(" MISSING_ROWS " AND %s)",
																   join_conditions(conditions)),
														  false)));
}

/* It reads the ranges again, and the sink counts their rows against the stored ones. An entry may
 * be for a row outside them. */
static void
sift_missing_rows(const Tally *tally, Chunk *chunk, Quarantine *quarantine)
{
	const Comparison *comparison = tally->comparison;
	const char *rejected = rejected_rows_condition(comparison->plan);

	chunk->rows.scan.conditions = list_make1(
		psprintf("(%s OR %s)",
				 join_conditions(checksum_conditions(&comparison->source, &comparison->differing)),
				 rejected ? rejected : "false"));
	chunk->writes_at_once = true;
	table_write_through_sink(chunk->destination, chunk, quarantine);
}

static void
guard_deletes(const Tally *tally)
{
	guard_against_mass_delete(tally->comparison->plan->stream, tally->extra - tally->missing,
							  tally->comparison->stored_rows, tally->comparison->target->sql_name);
}

/* The source is ahead of the other streams, and without a cursor there is no stopping short of its
 * newest rows. */
void
duplicates_write(Chunk *chunk, Quarantine *quarantine)
{
	Attempt *attempt = chunk->attempt;
	Run *run = attempt->run;
	const Tally *tally =
		tally_begin(attempt->plan, NULL, RowExclusiveLock, &attempt->focus, &chunk->counts.read);
	const List *conditions = run->joint == NULL && quarantine == NULL
								 ? parent_conditions(tally->comparison->target)
								 : NIL;
	int64 deleted;

	if (!attempt->checkpoint->overwriting)
		guard_deletes(tally);
	deleted = delete_extra_rows(tally);
	if (quarantine != NULL)
		sift_missing_rows(tally, chunk, quarantine);
	else
		chunk->counts.inserted = insert_missing_rows(tally, conditions);
	chunk->counts.deleted = deleted;
	chunk->is_last = true;
	attempt->source_rows = tally->comparison->source_rows;
	attempt->checkpoint->destination_has_rows = false;
	run->has_held_back = conditions != NIL && chunk->counts.inserted < tally->missing;
	if (run->has_held_back)
		run_note(
			run,
			"some rows need newer rows of a referenced table, and come once its stream has run again");
	tally_end(tally);
}

Verification
duplicates_compare(const StreamPlan *plan, const CompareRequest *request)
{
	int64 rows_read;
	const Tally *tally =
		tally_begin(plan, request->rejected, request->repairs ? RowExclusiveLock : AccessShareLock,
					request->focus, &rows_read);
	Verification result = {tally->comparison->source_rows, tally->comparison->stored_rows,
						   tally->missing, tally->extra};

	if (request->repairs)
	{
		guard_deletes(tally);
		result.repaired = delete_extra_rows(tally);
		result.repaired += insert_missing_rows(tally, NIL);
	}
	tally_end(tally);
	return result;
}
