/*
 * Cutting a large pass over a table into key ranges, each with a position of its own.
 *
 * A range is the pass with one more condition. No stored row is in two, so they may be written in
 * any order, and the checkpoint moves once all are done.
 */
#include "postgres.h"

#include "capture/cursor/parallel.h"
#include "capture/cursor/split.h"
#include "catalog/ranges.h"
#include "dest/table/sinks.h"
#include "run/order.h"
#include "source/bounds.h"
#include "source/deparse.h"

/* A worker that is done with its range takes another, but each may cost a short chunk. */
#define MOST_RANGES_PER_WORKER 8
#define FEWEST_CHUNKS_PER_RANGE 4

/* It leads the index that a first copy reads by. NULL if rows may share a key. */
static SourceColumn *
split_column(const StreamPlan *plan, const Target *target)
{
	List *identity = source_row_identity(plan->table);

	if (identity == NIL || !stream_finds_by_key(plan->stream) ||
		!plan_rows_have_own_keys(plan, target) ||
		(plan->transform != NULL && plan->transform->may_repeat))
		return NULL;
	return list_member_ptr(plan_source_key(plan), linitial(identity)) ? linitial(identity) : NULL;
}

bool
split_can_resume(const StreamPlan *plan, const Target *target, const Pass *pass)
{
	SourceColumn *column = split_column(plan, target);
	ScanRequest request = {0};

	(void) plan_order(plan, target, pass->from == NULL, &request);
	return column != NULL && same_text(pass->split, order_signature(list_make1(column))) &&
		   ranges_count(plan->stream) > 0 &&
		   ranges_have_order(plan->stream, order_signature(request.order));
}

/* As far as that shows without asking the source. With xmin, each range would scan for its few
 * changes. */
static bool
may_be_large(const Run *run, const Pass *pass)
{
	const StreamPlan *plan = run->plan;

	if (plan->table->estimated_rows > 0 &&
		plan->table->estimated_rows < parallel_fewest_rows(run->stream) / 2)
		return pass->from == NULL && run->checkpoint->fresh_as_of == NULL;
	return pass->from == NULL ||
		   (cursor_has_values(plan->cursor) && !same_text(pass->to, run->checkpoint->value));
}

static void
cut_pass(Run *run, SourceColumn *column, int workers)
{
	Pass *pass = run->checkpoint->pass;
	int64 fewest_rows = parallel_fewest_rows(run->stream);
	KeySample sample = key_sample_take(run->plan->reader,
									   &(BoundsRequest){plan_table_of_pass(run->plan, pass), column,
														pass->conditions, pass->from == NULL,
														fewest_rows, 10 * fewest_rows});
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

/* Sets workers to what the destination allows. */
static void
prepare_ranges(void *argument)
{
	Run *run = argument;
	RoleSwitch caller = stream_act_as_owner(run->stream);
	Target *target = plan_open_target(run->plan, AccessShareLock);
	SourceColumn *column = split_column(run->plan, target);

	if (column == NULL || !table_takes_rows_in_any_order(target))
		run->workers = 1;
	if (run->workers > 1 && !pass_has_begun(run->checkpoint->pass))
		cut_pass(run, column, run->workers);
	target_close(target);
	role_leave(caller);
}

static List *
range_conditions(const StreamPlan *plan, const Range *range)
{
	const SourceColumn *column = linitial(source_row_identity(plan->table));
	List *conditions = NIL;

	if (range->from != NULL)
		conditions = lappend(conditions,
							 deparse_compare(column, ">=", deparse_literal(column, range->from)));
	if (range->to != NULL)
		conditions =
			lappend(conditions, deparse_compare(column, "<", deparse_literal(column, range->to)));
	return conditions;
}

/* The caller holds the range's lock. */
ErrorData *
split_run_range(Run *run, int number)
{
	Pass *whole = run->checkpoint->pass;
	MemoryContext context = MemoryContextSwitchTo(run->try_memory);
	Range range = range_load(run->stream, number);
	Pass part = *whole;
	ErrorData *error = NULL;

	part.conditions = list_concat(range_conditions(run->plan, &range), whole->conditions);
	part.position = range.position;
	part.order = range.order;
	MemoryContextSwitchTo(context);

	run->range = &range;
	while (!range.is_done && run_rows_left(run) > 0)
	{
		part.rows = whole->rows;
		run->checkpoint->pass = &part;
		error = run_try_step(run, run_write_chunk, run->step_memory);
		run->checkpoint->pass = whole;
		if (error != NULL)
			break;
		range = (Range){number,
						range.from,
						range.to,
						part.order,
						part.position,
						run->pass_is_over,
						range.rows_read + run->step_counts.read,
						run->checkpoint->destination_has_rows};
		context = MemoryContextSwitchTo(run->step_memory);
		range_save(run->stream, &range);
		MemoryContextSwitchTo(context);
		parallel_end_chunk(run);
	}
	run->range = NULL;
	return error;
}

/* Cuts a new pass if it is large, and runs the ranges of one that is cut. Its last chunk is then an
 * empty one. */
ErrorData *
split_run_ranges(Run *run)
{
	Pass *pass = run->checkpoint->pass;
	ErrorData *error = NULL;

	run->workers = parallel_workers(run);
	if (run->workers > 1 &&
		(pass->split != NULL || (pass->position == NIL && may_be_large(run, pass))))
		error = run_try_step(run, prepare_ranges, run->try_memory);
	if (error != NULL || pass->split == NULL)
		return error;

	error = parallel_run(run, ranges_count(run->stream));
	run->step_counts = (RunCounts){0};
	if (error == NULL && run_rows_left(run) <= 0)
	{
		run->pass_is_done = true;
		run_save_step(run, true);
	}
	else if (error == NULL)
	{
		ranges_delete(run->stream);
		pass->conditions = list_make1("false");
	}
	return error;
}
