/*
 * Telling the planner about the staged rows of a refresh.
 *
 * It knows their number, but takes each column to have 200 distinct values.  A join of two sets of
 * changes then seems huge, and it reads all of the next table where a few index probes would do.
 *
 * It also takes a join by several columns to leave one row, for which it would scan the next set of
 * changes in a nested loop.  So no join is believed to leave that few.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_statistic.h"
#include "executor/tuptable.h"
#include "lib/hyperloglog.h"
#include "miscadmin.h"
#include "optimizer/paths.h"
#include "utils/datum.h"
#include "utils/rel.h"
#include "utils/selfuncs.h"

#include "dynamic/estimates.h"

#define COUNTER_BITS 10
#define FEWEST_JOINED_ROWS 20

static const List *known_steps = NIL;
static get_relation_stats_hook_type next_stats_hook = NULL;
static set_join_pathlist_hook_type next_join_hook = NULL;

/* Scans of the rows have read pointers of their own. */
static double
count_distinct(const Step *step, AttrNumber number)
{
	const FormData_pg_attribute *column = TupleDescAttr(step->columns, number - 1);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(step->columns, &TTSOpsMinimalTuple);
	hyperLogLogState counter;

	initHyperLogLog(&counter, COUNTER_BITS);
	tuplestore_select_read_pointer(step->rows, 0);
	tuplestore_rescan(step->rows);
	while (tuplestore_gettupleslot(step->rows, true, false, slot))
	{
		bool is_null;
		Datum value = slot_getattr(slot, number, &is_null);

		CHECK_FOR_INTERRUPTS();
		if (!is_null)
			addHyperLogLog(&counter, datum_image_hash(value, column->attbyval, column->attlen));
	}
	ExecDropSingleTupleTableSlot(slot);
	return Max(estimateHyperLogLog(&counter), 1);
}

/* A row of pg_statistic with nothing else in it. */
static HeapTuple
make_statistics(const Step *step, AttrNumber number)
{
	double distinct = count_distinct(step, number);
	Relation catalog = table_open(StatisticRelationId, AccessShareLock);
	MemoryContext context = MemoryContextSwitchTo(step->memory);
	Datum values[Natts_pg_statistic] = {0};
	bool nulls[Natts_pg_statistic] = {0};
	HeapTuple tuple;

	values[Anum_pg_statistic_stanullfrac - 1] = Float4GetDatum(0);
	values[Anum_pg_statistic_stadistinct - 1] =
		Float4GetDatum((float4) Min(distinct, (double) tuplestore_tuple_count(step->rows)));
	for (int i = Anum_pg_statistic_stanumbers1 - 1; i < Natts_pg_statistic; i++)
		nulls[i] = true;
	tuple = heap_form_tuple(RelationGetDescr(catalog), values, nulls);
	MemoryContextSwitchTo(context);
	table_close(catalog, AccessShareLock);
	return tuple;
}

static bool
supply_statistics(PlannerInfo *root, RangeTblEntry *entry, AttrNumber number,
				  VariableStatData *data)
{
	foreach_ptr (Step, step, entry->rtekind == RTE_NAMEDTUPLESTORE ? known_steps : NIL)
	{
		if (strcmp(step->name, entry->enrname) != 0 || number <= 0 || number > step->columns->natts)
			continue;
		if (step->statistics[number - 1] == NULL)
			step->statistics[number - 1] = make_statistics(step, number);
		data->statsTuple = heap_copytuple(step->statistics[number - 1]);
		data->freefunc = heap_freetuple;
		return true;
	}
	return next_stats_hook != NULL && next_stats_hook(root, entry, number, data);
}

static void
doubt_small_join(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer, RelOptInfo *inner,
				 JoinType type, JoinPathExtraData *extra)
{
	if (next_join_hook != NULL)
		next_join_hook(root, join, outer, inner, type, extra);
	if (known_steps == NIL || IS_DUMMY_REL(join))
		return;
	join->rows = Max(join->rows, FEWEST_JOINED_ROWS);
	foreach_ptr (Path, path, join->pathlist)
		if (path->param_info == NULL)
			path->rows = join->rows;
}

/* The hooks stay once they are in, since a library that is loaded later may chain to them. */
void
plan_with_estimates(const List *steps, void (*work)(void *), void *argument)
{
	static bool is_installed = false;
	const List *outer_steps = known_steps;

	if (!is_installed)
	{
		next_join_hook = set_join_pathlist_hook;
		set_join_pathlist_hook = doubt_small_join;
		next_stats_hook = get_relation_stats_hook;
		get_relation_stats_hook = supply_statistics;
		is_installed = true;
	}
	known_steps = steps;
	PG_TRY();
	{
		work(argument);
	}
	PG_FINALLY();
	{
		known_steps = outer_steps;
	}
	PG_END_TRY();
}
