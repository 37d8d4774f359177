/*
 * Making a sink's events out of logged changes, through the stream's filter and transform.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "capture/log/needs.h"
#include "capture/log/translate.h"
#include "capture/log/translator.h"
#include "common/settings.h"
#include "common/snapshot.h"
#include "run/failure.h"
#include "run/quarantine.h"
#include "source/wal/input.h"
#include "transform/apply.h"

/*
 * Parsing takes several times the size of a value.  Memory that is given back has to be
 * faulted in again.
 */
#define KEPT_EVENT_MEMORY (4 * BUFFER_BYTES)

/* What one change becomes. */
typedef struct Outcome
{
	Change *change;
	bool has_moved; /* to another key */
	bool knows_old_rows;
	List *old_rows; /* of Event */
	List *new_rows;
} Outcome;

typedef struct TransformResults
{
	Sink base;
	const RowShape *shape;
	List *lists; /* for each input row, the List ** that its results go to */
	MemoryContext memory;
} TransformResults;

static void
choose_key(Translator *translator)
{
	const StreamPlan *plan = translator->request.plan;
	LogLayout *layout = translator->layout;

	foreach_ptr (char, name, log_finding_columns(plan, translator->request.setup))
	{
		int field = log_layout_find(layout, name);

		if (field < 0 ||
			(layout->fields[field].place < 0 && layout->fields[field].generation == NULL))
			ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
							errmsg("the log has changes of %s from before it had key column \"%s\"",
								   plan->table->sql_name, name),
							errhint("%s", overwrite_hint(plan->stream))));
		layout->fields[field].is_used = true;
		layout->key = lappend_int(layout->key, field);
	}
}

static void
prepare_inputs(Translator *translator)
{
	const StreamPlan *plan = translator->request.plan;
	const RowShape *read = translator->read_shape;
	const RowShape *written = translator->request.sink->shape;

	translator->inputs = palloc(sizeof(ValueInput) * read->nread);
	for (int i = 0; i < read->nread; i++)
		value_input_prepare(&translator->inputs[i], translator->layout,
							source_column_find(plan->table, shape_column_name(read, i)),
							TupleDescAttr(read->columns, i));

	translator->key_inputs = palloc(sizeof(ValueInput) * written->nread);
	for (int i = 0; i < written->nread; i++)
	{
		const SourceColumn *origin = plan_origin(plan, shape_column_name(written, i));

		translator->key_inputs[i].field = -1;
		if (origin != NULL &&
			list_member_int(translator->layout->key,
							log_layout_find(translator->layout, origin->original_name)))
			value_input_prepare(&translator->key_inputs[i], translator->layout, origin,
								TupleDescAttr(written->columns, i));
	}
}

Translator *
translator_create(const TranslationRequest *request)
{
	const StreamPlan *plan = request->plan;
	Translator *translator = palloc(sizeof(Translator));
	bool ignores_deletes = option_is(&plan->stream->options, OPT_DELETES, "ignore");

	*translator = (Translator){
		.request = *request,
		.layout =
			log_layout_create(plan->reader, plan->table, request->setup, request->logged_columns),
		.read_shape = plan_read_shape(plan, request->sink->shape),
		.is_keyed = stream_finds_by_key(plan->stream),
		.merges = stream_keeping(plan->stream) == KEEP_LATEST,
		.may_filter =
			plan->table->filter != NULL || (plan->transform != NULL && plan->transform->may_filter),
		.needs_old_rows = log_reason_for_old_rows(plan, request->setup) != NULL,
		.keys_may_repeat = log_keys_may_repeat(plan, request->setup),
		.trusts_sink = request->sink->find_unchanged != NULL && request->quarantine == NULL &&
					   !stream_quarantines(plan->stream) && plan->transform == NULL &&
					   !(plan->table->filter != NULL && ignores_deletes),
		.event_memory =
			AllocSetContextCreate(CurrentMemoryContext, "incsync events", KEPT_EVENT_MEMORY,
								  ALLOCSET_DEFAULT_INITSIZE, KEPT_EVENT_MEMORY),
	};
	choose_key(translator);
	prepare_inputs(translator);
	choose_finding_fields(translator);
	log_layout_plan_computation(translator->layout);
	return translator;
}

Change *
translator_read(const Translator *translator, const LogMessage *message,
				LoggedTransaction transaction, bool key_may_move_unseen)
{
	const StreamPlan *plan = translator->request.plan;
	Change *change = change_from_message(translator->layout, message, transaction);
	bool lacks_values =
		(translator->needs_old_rows || key_may_move_unseen) && change->kind != LOG_INSERT;

	foreach_int (column, change->old_row.values ? translator->layout->key : NIL)
		lacks_values |= change->old_row.values[column] == NULL;
	if (lacks_values && !change->old_row_is_whole)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("a change of %s was logged without the old values that the stream needs",
						plan->table->sql_name),
				 errdetail("The table had another replica identity then."),
				 errhint("%s", overwrite_hint(plan->stream))));
	return change;
}

static void
read_value(const Translator *translator, RecentValue *recent, Event *event, int column,
		   char *const *values)
{
	const RowShape *shape = translator->read_shape;
	char *text = values[translator->inputs[column].field];

	if (text == unchanged_value)
	{
		event->unchanged =
			event->unchanged ? event->unchanged : palloc0(sizeof(bool) * shape->nread);
		event->unchanged[column] = true;
		return;
	}
	translator->request.focus->column = shape_column_name(shape, column);
	event->values[column] =
		value_input_read(&translator->inputs[column], recent, text, &event->nulls[column]);
}

/* The key comes first, so that an error in another column can name the row. */
static Event *
read_row(const Translator *translator, RecentValue *const *recent, char *const *values)
{
	const RowShape *shape = translator->read_shape;
	RowFocus *focus = translator->request.focus;
	Event *event = event_create(shape);

	CHECK_FOR_INTERRUPTS();
	foreach_int (column, shape->key)
		if (column < shape->nread)
			read_value(translator, recent[column], event, column, values);
	*focus = (RowFocus){shape, event->values, event->nulls};
	for (int column = 0; column < shape->nread; column++)
		if (event->nulls[column])
			read_value(translator, recent[column], event, column, values);
	*focus = (RowFocus){0};
	return event;
}

static Event *
read_key(const Translator *translator, const Change *change)
{
	char *const *values = change->old_row.values ? change->old_row.values : change->new_row.values;
	Event *event = event_create(translator->request.sink->shape);

	event->has_only_key = true;
	event->may_be_unknown = translator->may_filter;
	for (int column = 0; column < translator->request.sink->shape->nread; column++)
	{
		ValueInput *input = &translator->key_inputs[column];

		event->nulls[column] = input->field < 0 || values[input->field] == NULL;
		if (!event->nulls[column])
			event->values[column] =
				value_input_read(input, NULL, values[input->field], &event->nulls[column]);
	}
	return event;
}

static void
keep_results(Sink *base, const Batch *batch)
{
	const TransformResults *results = (TransformResults *) base;
	MemoryContext context = MemoryContextSwitchTo(results->memory);
	int count = results->shape->nread;

	for (int row = 0; row < batch->nrows; row++)
	{
		const Datum *values = batch_values(batch, row);
		List **list = list_nth(results->lists, (int) DatumGetInt64(values[count]));
		Event *event = event_create(results->shape);

		for (int column = 0; column < count; column++)
		{
			Form_pg_attribute attribute = TupleDescAttr(results->shape->columns, column);

			event->nulls[column] = batch_nulls(batch, row)[column];
			if (!event->nulls[column])
				event->values[column] =
					datumCopy(values[column], attribute->attbyval, attribute->attlen);
		}
		*list = lappend(*list, event);
	}
	MemoryContextSwitchTo(context);
}

/*
 * lists are those of Outcomes, with one row each.  That is replaced with what the
 * transform makes of it.
 */
static void
transform_rows(const Translator *translator, List *lists)
{
	const TranslationRequest *request = &translator->request;
	const RowShape *shape = request->sink->shape;
	RowShape numbered = {shape_read_columns(shape, 1), shape->nread + 1};
	TransformResults results = {
		{keep_results, sink_holds_nothing_back}, shape, lists, CurrentMemoryContext};
	List *rows = NIL;
	int64 rows_made = 0;
	ListCell *cell;
	Sink *sink;

	TupleDescInitEntry(numbered.columns, (AttrNumber) numbered.nread, "origin", INT8OID, -1, 0);
	foreach (cell, lists)
	{
		rows = list_concat(rows, *(List **) lfirst(cell));
		*(List **) lfirst(cell) = NIL;
	}
	sink = transform_sink_open(&(TransformRequest){request->plan->transform, translator->read_shape,
												   &numbered, true, &results.base, request->focus,
												   &rows_made, true});
	events_write_rows(rows, translator->read_shape, sink, request->focus);
	sink->finish(sink);
}

/* In a merged table, what has become of a row that is gone is left to the changes that follow. */
static bool
awaits_later_change(const Translator *translator, const Change *change)
{
	return translator->merges && change->is_gone;
}

/* Once they are read, so that a large value is not there twice while the sink copies it. */
static void
free_texts_if_large(const Translator *translator, const List *changes)
{
	if (translator->finding == NIL && MemoryContextMemAllocated(translator->event_memory, false) >
										  KEPT_EVENT_MEMORY + BUFFER_BYTES)
		foreach_ptr (Change, change, changes)
			change_free_values(translator->layout, change);
}

static Outcome *
read_outcomes(const Translator *translator, const List *changes)
{
	Outcome *outcomes = palloc(sizeof(Outcome) * list_length(changes));
	RecentValue **recent = palloc(sizeof(RecentValue *) * translator->read_shape->nread);
	int level = settings_push_fixed_text();
	List *lists = NIL;

	for (int column = 0; column < translator->read_shape->nread; column++)
		recent[column] = value_input_start_recent(&translator->inputs[column]);
	foreach_ptr (Change, change, changes)
	{
		Outcome *outcome = &outcomes[foreach_current_index(change)];

		*outcome = (Outcome){change, change_moves_key(translator, change)};
		outcome->knows_old_rows =
			change->old_row_is_whole &&
			(translator->needs_old_rows ||
			 (!translator->merges &&
			  (change->kind == LOG_DELETE || outcome->has_moved || translator->may_filter)));
		if (outcome->knows_old_rows && !change->old_row.is_filtered_out)
			outcome->old_rows = list_make1(read_row(translator, recent, change->old_row.values));
		if (change->new_row.values != NULL && !change->new_row.is_filtered_out &&
			!awaits_later_change(translator, change))
			outcome->new_rows = list_make1(read_row(translator, recent, change->new_row.values));
		if (outcome->old_rows != NIL)
			lists = lappend(lists, &outcome->old_rows);
		if (outcome->new_rows != NIL)
			lists = lappend(lists, &outcome->new_rows);
	}
	settings_pop(level);
	free_texts_if_large(translator, changes);
	if (translator->request.plan->transform != NULL && lists != NIL)
		transform_rows(translator, lists);
	return outcomes;
}

/* Whether one of others is the same row as event, before or after the change. */
static bool
has_counterpart(const Translator *translator, const Outcome *outcome, const Event *event,
				const List *others)
{
	StringInfoData own;
	StringInfoData other;
	ListCell *cell;

	if (others == NIL || !translator->is_keyed)
		return others != NIL && !outcome->has_moved;
	initStringInfo(&own);
	initStringInfo(&other);
	event_append_key(&own, translator->request.sink->shape, event);
	foreach (cell, others)
	{
		resetStringInfo(&other);
		event_append_key(&other, translator->request.sink->shape, lfirst(cell));
		if (own.len == other.len && memcmp(own.data, other.data, own.len) == 0)
			break;
	}
	pfree(own.data);
	pfree(other.data);
	return cell != NULL;
}

/*
 * The stored row may have passed a filter that the old one now does not, as one that reads
 * the clock.
 */
static bool
deletes_by_key(const Translator *translator, const Outcome *outcome)
{
	const Change *change = outcome->change;

	if (outcome->old_rows != NIL || translator->needs_old_rows || change->kind == LOG_INSERT)
		return false;
	return outcome->has_moved ||
		   (outcome->new_rows == NIL && !awaits_later_change(translator, change));
}

static List *
add_events(const Translator *translator, List *events, Outcome *outcome)
{
	const Change *change = outcome->change;
	const Event *last_delete = NULL;

	if (deletes_by_key(translator, outcome))
		outcome->old_rows = list_make1(read_key(translator, change));
	foreach_ptr (Event, event, outcome->old_rows)
	{
		event->kind = EVENT_DELETE;
		event->committed_at = change->transaction.committed_at;
		if (has_counterpart(translator, outcome, event, outcome->new_rows))
			continue;
		last_delete = event;
		events = lappend(events, event);
	}
	foreach_ptr (Event, event, outcome->new_rows)
	{
		bool is_new = change->kind == LOG_INSERT ||
					  ((outcome->knows_old_rows || outcome->has_moved) &&
					   !has_counterpart(translator, outcome, event, outcome->old_rows));

		event->kind = is_new ? EVENT_INSERT : EVENT_UPDATE;
		event->committed_at = change->transaction.committed_at;
		event->moved_from = last_delete;
		events = lappend(events, event);
	}
	return events;
}

/* From the sink, and those that it lacks from the source. There is no transform if any is left. */
static void
find_unchanged_values(const Translator *translator, const List *events, const List *incomplete)
{
	List *changes = NIL;
	List *lacking = NIL;
	ListCell *cell;
	ListCell *of_change;
	int level;

	translator->request.sink->find_unchanged(translator->request.sink, events);
	foreach_ptr (const Outcome, outcome, incomplete)
	{
		if (((Event *) linitial(outcome->new_rows))->unchanged == NULL)
			continue;
		changes = lappend(changes, outcome->change);
		lacking = lappend(lacking, linitial(outcome->new_rows));
	}
	fetch_values(translator, changes);

	level = settings_push_fixed_text();
	forboth (cell, lacking, of_change, changes)
	{
		Event *event = lfirst(cell);
		const Change *change = lfirst(of_change);

		event->is_void = awaits_later_change(translator, change);
		for (int column = 0; !event->is_void && column < translator->read_shape->nread; column++)
			if (event->unchanged[column])
				read_value(translator, NULL, event, column, change->new_row.values);
	}
	translator->request.focus->column = NULL;
	settings_pop(level);
	free_texts_if_large(translator, changes);
}

void
write_changes_as_events(const Translator *translator, List *changes)
{
	Outcome *outcomes;
	List *events = NIL;
	List *incomplete = NIL;
	int level;

	snapshot_keep();
	changes = complete_from_source(translator, changes);
	outcomes = read_outcomes(translator, changes);
	level = settings_push_fixed_text();
	for (int i = 0; i < list_length(changes); i++)
	{
		events = add_events(translator, events, &outcomes[i]);
		if (outcomes[i].new_rows != NIL &&
			((Event *) linitial(outcomes[i].new_rows))->unchanged != NULL)
			incomplete = lappend(incomplete, &outcomes[i]);
	}
	settings_pop(level);
	if (incomplete != NIL)
		find_unchanged_values(translator, events, incomplete);

	translator->request.sink->write(translator->request.sink, events);
}

/*
 * A change of a few bytes may stand for a value of any size, so they go in parts that fit
 * a buffer.
 */
void
translator_write(Translator *translator, List *changes)
{
	const int64 *sizes = measure_values_to_fetch(translator, changes);
	MemoryContext context = MemoryContextSwitchTo(translator->event_memory);

	for (int next = 0; next < list_length(changes);)
	{
		List *part = NIL;

		for (int64 bytes = 0; next < list_length(changes) && bytes < (int64) BUFFER_BYTES; next++)
		{
			part = lappend(part, list_nth(changes, next));
			bytes += sizes ? sizes[next] : 0;
		}
		if (translator->finding != NIL)
			sift_changes(translator, part);
		else
			write_changes_as_events(translator, part);
		*translator->request.focus = (RowFocus){0};
		MemoryContextReset(translator->event_memory);
	}
	MemoryContextSwitchTo(context);
}
