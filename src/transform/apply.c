/*
 * Running a transform on the way to a sink: rows are staged, and a few megabytes go through it at a
 * time.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/expandeddatum.h"
#include "utils/memutils.h"

#include "common/error.h"
#include "common/settings.h"
#include "common/stage.h"
#include "schema/create.h"
#include "transform/apply.h"

typedef struct TransformSink
{
	Sink base;
	TransformRequest request;
	TupleDesc staged_columns;
	TupleDesc result_columns;
	Batch *batch;
	int64 rows_staged;

	/* For one stage. */
	MemoryContext memory;
	Tuplestorestate *stage;
	Tuplestorestate *results;
} TransformSink;

/* One execution, over some of the staged rows. */
typedef struct Execution
{
	DestReceiver base;
	TransformSink *sink;
	int64 first;
	int64 count;
	ExprState **casts; /* NULL for a column that needs none */
	ExprContext *context;
} Execution;

/* A column that is not read is NULL, and nothing that is computed uses it. */
static char *
input_query(const TransformRequest *request)
{
	TupleDesc inputs = request->transform->inputs;
	List *outputs = NIL;
	int next = 0;

	for (int i = 0; i < inputs->natts; i++)
	{
		Form_pg_attribute input = TupleDescAttr(inputs, i);
		const char *name = NameStr(input->attname);
		bool is_read = next < request->input->nread &&
					   strcmp(shape_column_name(request->input, next), name) == 0;
		NewColumn column = {name, input->atttypid, input->atttypmod, input->attcollation};

		outputs =
			lappend(outputs, psprintf("%s AS %s",
									  is_read ? psprintf("incsync_row.incsync_%d", ++next)
											  : psprintf("NULL::%s", column_type_sql(&column)),
									  quote_identifier(name)));
	}
	return psprintf("SELECT %s", join_strings(outputs, ", "));
}

/* A FROM item, with names that the transform has no use for. */
static char *
staged_rows(const Execution *execution)
{
	const TransformSink *sink = execution->sink;
	List *names = NIL;
	char *rows = STAGE_NAME;

	for (int column = 0; column < sink->request.input->nread; column++)
		names = lappend(names, psprintf("incsync_%d", column + 1));
	if (execution->count < tuplestore_tuple_count(sink->stage))
		rows = psprintf("(TABLE " STAGE_NAME " OFFSET " INT64_FORMAT " LIMIT " INT64_FORMAT ")",
						execution->first, execution->count);
	return psprintf("%s AS incsync_row (%s, incsync_place)", rows, join_strings(names, ", "));
}

static char *
statement(const Execution *execution)
{
	const TransformRequest *request = &execution->sink->request;
	char *outputs = join_identifiers(list_truncate(shape_read_names(request->output),
												   request->output->nread - request->names_origin));
	char *select = psprintf("SELECT %s FROM (%s) AS transform", outputs, request->transform->sql);

	if (!request->keeps_order)
		return psprintf("WITH " INPUT_NAME " AS NOT MATERIALIZED (%s FROM %s) %s",
						input_query(request), staged_rows(execution), select);
	return psprintf("SELECT made.*%s FROM %s, LATERAL (WITH " INPUT_NAME
					" AS NOT MATERIALIZED (%s) %s) AS made ORDER BY incsync_row.incsync_place",
					request->names_origin ? ", incsync_row.incsync_place" : "",
					staged_rows(execution), input_query(request), select);
}

/* As an assignment in PL/pgSQL does it: by the cast of an INSERT, or else through text. */
static ExprState *
prepare_cast(Form_pg_attribute from, Form_pg_attribute to)
{
	CaseTestExpr *value = makeNode(CaseTestExpr);
	Node *cast;

	value->typeId = from->atttypid;
	value->typeMod = from->atttypmod;
	value->collation = from->attcollation;
	cast = coerce_to_target_type(NULL, (Node *) value, from->atttypid, to->atttypid, to->atttypmod,
								 COERCION_PLPGSQL, COERCE_IMPLICIT_CAST, -1);
	if (cast == NULL)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("column \"%s\" of the transform cannot be stored as %s",
							   NameStr(to->attname), format_type_be(to->atttypid)),
						errhint("Cast it in the transform.")));
	return cast == (Node *) value ? NULL : ExecInitExpr(expression_planner((Expr *) cast), NULL);
}

/* From the real result, since a joined table may have changed since the analysis. */
static void
prepare_casts(DestReceiver *self, int operation, TupleDesc result)
{
	Execution *execution = (Execution *) self;
	MemoryContext context = MemoryContextSwitchTo(execution->sink->memory);

	execution->context = CreateStandaloneExprContext();
	execution->casts = palloc(sizeof(ExprState *) * result->natts);
	for (int i = 0; i < result->natts; i++)
		execution->casts[i] = prepare_cast(TupleDescAttr(result, i),
										   TupleDescAttr(execution->sink->result_columns, i));
	MemoryContextSwitchTo(context);
}

static bool
keep_result(TupleTableSlot *slot, DestReceiver *self)
{
	Execution *execution = (Execution *) self;
	const TransformSink *sink = execution->sink;
	ExprContext *context = execution->context;
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];

	slot_getallattrs(slot);
	for (int i = 0; i < sink->result_columns->natts; i++)
	{
		context->caseValue_datum = values[i] =
			MakeExpandedObjectReadOnly(slot->tts_values[i], slot->tts_isnull[i],
									   TupleDescAttr(slot->tts_tupleDescriptor, i)->attlen);
		context->caseValue_isNull = nulls[i] = slot->tts_isnull[i];
		if (execution->casts[i] == NULL)
			continue;
		sink->request.focus->column = shape_column_name(sink->request.output, i);
		values[i] = ExecEvalExprSwitchContext(execution->casts[i], context, &nulls[i]);
		sink->request.focus->column = NULL;
	}
	tuplestore_putvalues(sink->results, sink->result_columns, values, nulls);
	ResetExprContext(context);
	return true;
}

static void
execute(void *argument)
{
	Execution *execution = argument;
	const TransformSink *sink = execution->sink;
	int level = transform_push_settings(sink->request.transform->revision);

	(void) stage_execute(sink->stage, sink->staged_columns, statement(execution), &execution->base);
	settings_pop(level);
}

/* Returns an error that some row may have caused, and raises any other. */
static ErrorData *
try_rows(TransformSink *sink, int64 first, int64 count)
{
	Execution execution = {row_receiver(keep_result), sink, first, count};
	ErrorData *error;
	int category;

	execution.base.rStartup = prepare_casts;
	sink->request.focus->column = NULL;
	tuplestore_clear(sink->results);
	error = catch_error(execute, &execution);
	if (error == NULL)
		return NULL;

	category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
	if (category != ERRCODE_DATA_EXCEPTION && category != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION &&
		category != ERRCODE_CARDINALITY_VIOLATION && category != ERRCODE_PLPGSQL_ERROR)
		ReThrowError(error);
	return error;
}

static void
focus_on_staged_row(const TransformSink *sink, int64 row)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(sink->staged_columns, &TTSOpsMinimalTuple);
	RowFocus *focus = sink->request.focus;

	tuplestore_select_read_pointer(sink->stage, 0);
	tuplestore_rescan(sink->stage);
	if (!tuplestore_skiptuples(sink->stage, row, true) ||
		!tuplestore_gettupleslot(sink->stage, true, true, slot))
		return;
	slot_getallattrs(slot);
	*focus = (RowFocus){sink->request.input, slot->tts_values, slot->tts_isnull, focus->column};
}

/* Finds the row by halving, so that the error can name it. */
static void
report_failing_row(TransformSink *sink, ErrorData *error)
{
	int64 first = 0;
	int64 count = tuplestore_tuple_count(sink->stage);
	ErrorData *of_row;

	while (count > 1)
	{
		int64 half = count / 2;
		bool is_in_first_half = try_rows(sink, first, half) != NULL;

		first += is_in_first_half ? 0 : half;
		count = is_in_first_half ? half : count - half;
	}
	of_row = try_rows(sink, first, 1);
	if (of_row != NULL)
		focus_on_staged_row(sink, first);
	error = of_row ? of_row : error;
	if (error->hint == NULL)
		error->hint =
			"Correct the row at the source, or publish a transform that handles it, then run the stream again.";
	ReThrowError(error);
}

static void
add_result(Batch *batch, TupleTableSlot *slot)
{
	MemoryContext context = MemoryContextSwitchTo(batch->memory);
	Datum *values = batch_values(batch, batch->nrows);
	bool *nulls = batch_nulls(batch, batch->nrows);

	slot_getallattrs(slot);
	for (int i = 0; i < batch->shape->nread; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(batch->shape->columns, i);

		nulls[i] = slot->tts_isnull[i];
		values[i] = nulls[i]
						? (Datum) 0
						: datumCopy(slot->tts_values[i], attribute->attbyval, attribute->attlen);
		batch->bytes +=
			nulls[i] ? 0 : datumGetSize(values[i], attribute->attbyval, attribute->attlen);
	}
	batch->nrows++;
	MemoryContextSwitchTo(context);
}

static void
pass_on_results(const TransformSink *sink, TupleTableSlot *slot)
{
	Sink *next = sink->request.next;
	int64 left = tuplestore_tuple_count(sink->results);

	*sink->request.rows_made += left;
	while (left > 0 && tuplestore_gettupleslot(sink->results, true, false, slot))
	{
		add_result(sink->batch, slot);
		if (--left > 0 && !batch_is_full(sink->batch))
			continue;
		CHECK_FOR_INTERRUPTS();
		next->write(next, sink->batch);
		batch_clear(sink->batch);
	}
}

static void
transform_stage(TransformSink *sink)
{
	MemoryContext context = MemoryContextSwitchTo(sink->memory);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(sink->result_columns, &TTSOpsMinimalTuple);
	ErrorData *error;

	sink->results = stage_create(sink->memory);
	error = try_rows(sink, 0, tuplestore_tuple_count(sink->stage));
	if (error != NULL)
		report_failing_row(sink, error);
	tuplestore_end(sink->stage);
	sink->stage = NULL;
	MemoryContextSwitchTo(context);

	pass_on_results(sink, slot);
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(sink->results);
	MemoryContextReset(sink->memory);
}

static void
stage_input(Sink *base, const Batch *batch)
{
	TransformSink *sink = (TransformSink *) base;

	if (sink->stage == NULL)
		sink->stage = stage_create(sink->memory);
	for (int row = 0; row < batch->nrows; row++)
		stage_add(sink->stage, sink->staged_columns, batch, row, sink->rows_staged++);
	if (stage_is_full(sink->stage, sink->memory))
		transform_stage(sink);
}

static void
finish_transform(Sink *base)
{
	TransformSink *sink = (TransformSink *) base;

	if (sink->stage != NULL)
		transform_stage(sink);
	sink->request.next->finish(sink->request.next);
}

/* The counts are those of the next sink. */
Sink *
transform_sink_open(const TransformRequest *request)
{
	TransformSink *sink = palloc0(sizeof(TransformSink));

	sink->base.write = stage_input;
	sink->base.finish = finish_transform;
	sink->request = *request;
	sink->staged_columns = stage_descriptor(request->input);
	sink->result_columns = shape_read_columns(request->output, 0);
	sink->batch = batch_create(request->output, request->focus);
	sink->memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync transform", ALLOCSET_DEFAULT_SIZES);
	return &sink->base;
}

/* By running it on no rows. */
void
transform_check_privileges(const Transform *transform, const RowShape *output)
{
	RowFocus focus = {0};
	TransformRequest request = {transform, transform_input_shape(transform, output), output,
								.focus = &focus};
	TransformSink *sink = (TransformSink *) transform_sink_open(&request);
	ErrorData *error;

	sink->stage = stage_create(sink->memory);
	sink->results = stage_create(sink->memory);
	error = try_rows(sink, 0, 0);
	if (error != NULL)
		ReThrowError(error);
}
