/*
 * Cutting a large pass over a table into key ranges, each with a position of its own.
 *
 * A range is the pass with one more condition. No stored row is in two, so they may be written in
 * any order, and the checkpoint moves once all are done.
 */
#include "postgres.h"

#include "capture/cursor/split.h"
#include "run/order.h"
#include "source/bounds.h"
#include "source/deparse.h"

/* A worker that is done with its range takes another, but each may cost a short chunk. */
#define MOST_RANGES_PER_WORKER 8
#define FEWEST_CHUNKS_PER_RANGE 4

/* It leads the index that a first copy reads by. NULL if rows may share a key. */
static SourceColumn *
split_column(const Destination *destination)
{
	const StreamPlan *plan = destination->plan;
	List *identity = source_row_identity(plan->table);

	if (identity == NIL || !stream_finds_by_key(plan->stream) ||
		!plan_rows_have_own_keys(plan, destination) ||
		(plan->transform != NULL && plan->transform->may_repeat))
		return NULL;
	return list_member_ptr(plan_source_key(plan), linitial(identity)) ? linitial(identity) : NULL;
}

bool
split_can_resume(const Destination *destination, const Pass *pass)
{
	const StreamPlan *plan = destination->plan;
	SourceColumn *column = split_column(destination);
	ScanRequest request = {0};

	(void) plan_order(plan, destination, pass->from == NULL, &request);
	return column != NULL && same_text(pass->split, order_signature(list_make1(column))) &&
		   ranges_count(plan->stream) > 0 &&
		   ranges_have_order(plan->stream, order_signature(request.order));
}

/*
 * As far as that shows without asking the source.  With xmin, each range would scan for
 * its few changes.
 */
static bool
may_be_large(const StreamPlan *plan, const Checkpoint *checkpoint, int64 fewest_rows)
{
	const Pass *pass = checkpoint->pass;

	if (plan->table->estimated_rows > 0 && plan->table->estimated_rows < fewest_rows / 2)
		return pass->from == NULL && checkpoint->fresh_as_of == NULL;
	return pass->from == NULL ||
		   (cursor_has_values(plan->cursor) && !same_text(pass->to, checkpoint->value));
}

static void
cut_pass(const Attempt *attempt, SourceColumn *column, int workers, int64 fewest_rows)
{
	Run *run = attempt->run;
	Pass *pass = attempt->checkpoint->pass;
	KeySample sample = key_sample_take(
		attempt->plan->reader,
		&(BoundsRequest){plan_table_of_pass(attempt->plan, pass), column, pass->conditions,
						 pass->from == NULL, fewest_rows, 10 * fewest_rows});
	int64 parts = pass->from == NULL
					  ? Min(sample.rows / run_chunk_rows(run) / FEWEST_CHUNKS_PER_RANGE / workers,
							MOST_RANGES_PER_WORKER)
					  : 1;
	List *bounds = key_sample_bounds(&sample, workers * (int) Max(parts, 1));

	if (bounds == NIL)
		return;
	ranges_create(run->stream, bounds);
	pass->split = order_signature(list_make1(column));
	run->progress.rows_estimated = Max(run->progress.rows_estimated, sample.rows);
}

/* Cuts a new pass if it is large.  Returns how many of the workers the destination allows. */
int
split_pass(const Attempt *attempt, int workers, int64 fewest_rows)
{
	const Pass *pass = attempt->checkpoint->pass;
	Destination *destination;
	SourceColumn *column;

	if (destination_of(attempt->stream)->takes_any_order == NULL ||
		(pass->split == NULL &&
		 (pass->position != NIL || !may_be_large(attempt->plan, attempt->checkpoint, fewest_rows))))
		return 1;

	destination = destination_open(attempt->plan, AccessShareLock);
	column = split_column(destination);
	if (column == NULL || !destination->methods->takes_any_order(destination))
		workers = 1;
	destination_close(destination);
	if (workers > 1 && pass->split == NULL)
		cut_pass(attempt, column, workers, fewest_rows);
	return workers;
}

/* Makes a copy of the whole pass into that of one range. */
void
split_narrow_pass(const StreamPlan *plan, const Range *range, Pass *pass)
{
	const SourceColumn *column = linitial(source_row_identity(plan->table));
	List *conditions = NIL;

	if (range->from != NULL)
		conditions = lappend(conditions,
							 deparse_compare(column, ">=", deparse_literal(column, range->from)));
	if (range->to != NULL)
		conditions =
			lappend(conditions, deparse_compare(column, "<", deparse_literal(column, range->to)));
	pass->conditions = list_concat(conditions, pass->conditions);
	pass->position = range->position;
	pass->order = range->order;
}
