/*
 * Option on_error: keeping the rows that cannot be written apart, until they can.
 *
 * A stream with a quarantine writes like any other until a row fails. Its next attempt then writes
 * through a sieve, and saves an entry for each row that this refuses, in the transaction of the
 * chunk. So a position passes a row only with the row or its entry.
 *
 * An entry has the key by which the source finds its row. While a stream has any, all its chunks go
 * through the sieve, since any row may be the newer version that clears one. An entry is never
 * written to the destination: a retry reads the row again.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "run/rejected_row.h"
#include "utils/builtins.h"

#include "catalog/rejections.h"
#include "common/error.h"
#include "common/list.h"
#include "run/failure.h"
#include "run/order.h"
#include "run/quarantine.h"
#include "source/deparse.h"
#include "source/query.h"
#include "source/types.h"

#define ROW_HASH_COLUMN "_incsync_row_hash"

typedef struct Entry
{
	char *source_key; /* an array of the signature and the values */
	bool is_present;
} Entry;

static void
refuse_quarantine(const Stream *stream, const char *what, const char *reason)
{
	refuse_stream(stream, psprintf("have on_error quarantine with %s", what), reason,
				  "Leave out one of the two.");
}

void
quarantine_check_options(const Stream *stream)
{
	if (!stream_quarantines(stream))
		return;
	if (!destination_of(stream)->compares_rows)
		refuse_quarantine(stream,
						  psprintf("destination %s", stream_option(stream, OPT_DESTINATION)),
						  "A row that is retried could not take its place in the files.");
	if (query_has_variable(stream_option(stream, OPT_QUERY), VALUE_VARIABLE))
		refuse_quarantine(stream, "{" VALUE_VARIABLE "} in its query",
						  "Such a query need not show a rejected row again.");
}

/* NIL if only all its values tell a row from the others. */
static List *
key_at_source(const StreamPlan *plan)
{
	return stream_finds_by_key(plan->stream) && plan_key_is_traced(plan)
			   ? plan_source_key(plan)
			   : source_row_identity(plan->table);
}

static bool
can_find_rows_again(const StreamPlan *plan)
{
	return !capture_of(plan->stream)->delivers_events ||
		   (stream_finds_by_key(plan->stream) && key_at_source(plan) != NIL);
}

/* Such a member is better copied without a quarantine than left out. */
void
quarantine_check_plan(const StreamPlan *plan)
{
	const Stream *stream = plan->stream;

	if (stream_quarantines(stream) && !can_find_rows_again(plan) &&
		(stream->group_id == 0 || names_contain(stream->overridden, option_name(OPT_ON_ERROR))))
		refuse_quarantine(stream, "events that have no key",
						  "No rejected row could be read again.");
}

bool
quarantine_escalate(Run *run, const ErrorData *error)
{
	if (!error_is_of_data(error) || error_is(error, ERROR_TOO_MANY_REJECTED) ||
		run->sifting == SIFT_CONFLICTS ||
		!(stream_quarantines(run->stream) || rejections_count(run->stream) > 0))
		return false;
	run->sifting = error_is_conflict(error) ? SIFT_CONFLICTS : run->sifting + 1;
	return true;
}

/* Without a key, the source hashes each row. */
static Quarantine *
quarantine_create(const StreamPlan *plan)
{
	Quarantine *quarantine = palloc(sizeof(Quarantine));
	List *key = key_at_source(plan);

	*quarantine = (Quarantine){
		.finding = key ? key
					   : list_make1(computed_column(ROW_HASH_COLUMN, INT8OID,
													deparse_row_hash(plan->table->columns))),
		.signature = order_signature(key ? key : plan->table->columns),
		.memory = CurrentMemoryContext};
	return quarantine;
}

/* NIL for one that was saved when the source had another key. */
static List *
values_of(const Quarantine *quarantine, const char *source_key)
{
	List *values = list_from_array_text(source_key);

	return list_length(values) == 1 + list_length(quarantine->finding) &&
				   same_text(linitial(values), quarantine->signature)
			   ? list_delete_first(values)
			   : NIL;
}

static Entry *
add_entry(Quarantine *quarantine, const char *source_key)
{
	MemoryContext context = MemoryContextSwitchTo(quarantine->memory);
	const List *values = values_of(quarantine, source_key);
	Entry *entry = palloc(sizeof(Entry));

	*entry = (Entry){pstrdup(source_key), true};
	(void) name_map_add(&quarantine->entries, entry->source_key, entry);
	(void) name_map_add(&quarantine->first_values,
						values && linitial(values) ? linitial(values) : "", entry);
	quarantine->count++;
	MemoryContextSwitchTo(context);
	return entry;
}

Quarantine *
quarantine_open(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	Sifting sifting = attempt->run->sifting;
	const List *keys = attempt->has_rejections || sifting != SIFT_NOTHING
						   ? rejections_load_source_keys(attempt->stream)
						   : NIL;
	Quarantine *quarantine;

	attempt->has_rejections = keys != NIL;
	attempt->may_sift = true;
	if ((keys == NIL && sifting == SIFT_NOTHING) || !can_find_rows_again(attempt->plan))
		return NULL;
	quarantine = quarantine_create(attempt->plan);
	quarantine->chunk = chunk;
	quarantine->takes_conflicts = sifting == SIFT_CONFLICTS;
	foreach_ptr (const char, key, keys)
		(void) add_entry(quarantine, key);
	return quarantine;
}

Sieve
quarantine_sieve(const Quarantine *quarantine)
{
	Attempt *attempt = quarantine->chunk->attempt;

	return (Sieve){attempt->stream, &attempt->focus, quarantine->takes_conflicts,
				   Max(quarantine->count, option_int(&attempt->stream->options, OPT_MAX_REJECTED))};
}

/* Until a conflict has shown, a deferred constraint may wait for the rest of the chunk. */
void
quarantine_check_rows(const Quarantine *quarantine)
{
	const Chunk *chunk = quarantine->chunk;

	if (quarantine->takes_conflicts && chunk->destination->methods->check_rows != NULL)
		chunk->destination->methods->check_rows(chunk->destination, chunk->attempt->run);
}

static char *
canonical_value(const Quarantine *quarantine, char *const *key, int place)
{
	return key[place] ? column_canonical_text(list_nth(quarantine->finding, place), key[place])
					  : NULL;
}

static char *
source_key_of(const Quarantine *quarantine, char *const *key)
{
	List *values = list_make1(quarantine->signature);

	for (int place = 0; place < list_length(quarantine->finding); place++)
		values = lappend(values, canonical_value(quarantine, key, place));
	return list_to_array_text(values);
}

/* Without option on_error, a row can only stay rejected. */
void
quarantine_reject(Quarantine *quarantine, char *const *key, const List *columns, const List *values,
				  ErrorData *error)
{
	Attempt *attempt = quarantine->chunk->attempt;
	const Stream *stream = attempt->stream;
	char *source_key = source_key_of(quarantine, key);
	Entry *entry = name_map_find(quarantine->entries, source_key);
	bool is_new = entry == NULL || !entry->is_present;
	ErrorData without_hint = *error;
	List *key_values = NIL;

	if (is_new && !stream_quarantines(stream))
		ReThrowError(error);
	if (is_new && quarantine->count >= option_int(&stream->options, OPT_MAX_REJECTED))
		report_too_many_rejections(stream, error);
	quarantine->count += entry != NULL && is_new;
	(entry ? entry : add_entry(quarantine, source_key))->is_present = true;

	for (int place = 0; place < list_length(quarantine->finding); place++)
		key_values = lappend(key_values, key[place]);
	without_hint.hint = NULL;
	rejection_save(stream, &(Rejection){source_key,
										key_at_source(attempt->plan)
											? rejected_row_json(quarantine->finding, key_values)
											: NULL,
										rejected_row_json(columns, values), error->sqlerrcode,
										error_summary(&without_hint), attempt->run->record->id});
	quarantine->rejected++;
	attempt->has_rejections = true;
}

/* It is called for every row, so most of them get no further than their first value. */
void
quarantine_clear(Quarantine *quarantine, char *const *key)
{
	Entry *entry = quarantine->count > 0 &&
						   name_map_find(quarantine->first_values,
										 key[0] ? canonical_value(quarantine, key, 0) : "") != NULL
					   ? name_map_find(quarantine->entries, source_key_of(quarantine, key))
					   : NULL;

	if (entry == NULL || !entry->is_present)
		return;
	rejection_delete(quarantine->chunk->attempt->stream, entry->source_key);
	entry->is_present = false;
	quarantine->count--;
}

void
quarantine_clear_all(Quarantine *quarantine)
{
	rejections_delete_all(quarantine->chunk->attempt->stream);
	quarantine->entries = quarantine->first_values = NULL;
	quarantine->count = 0;
}

static char *
matches_with_nulls(const List *finding, const List *values)
{
	List *tests = NIL;

	foreach_ptr (const SourceColumn, column, finding)
	{
		const char *value = list_nth(values, foreach_current_index(column));

		tests = lappend(tests, value ? deparse_compare(column, "=", deparse_literal(column, value))
									 : deparse_null_test(column, true));
	}
	return psprintf("(%s)", join_conditions(tests));
}

/* Keys without a NULL are joined, so that an index can serve. */
static char *
matches_any(const Quarantine *quarantine, const List *source_keys)
{
	List *alternatives = NIL;
	List *rows = NIL;
	List *tests = NIL;

	foreach_ptr (const char, source_key, source_keys)
	{
		const List *values = values_of(quarantine, source_key);
		List *literals = NIL;

		foreach_ptr (const char, value, values)
			literals = lappend(
				literals, deparse_literal(
							  list_nth(quarantine->finding, foreach_current_index(value)), value));
		if (list_member_ptr(values, NULL))
			alternatives = lappend(alternatives, matches_with_nulls(quarantine->finding, values));
		else if (values != NIL)
			rows = lappend(rows, psprintf("(%s)", join_strings(literals, ", ")));
	}
	foreach_ptr (const SourceColumn, column, quarantine->finding)
		tests = lappend(tests, deparse_compare(column, "=",
											   psprintf("rejected.column%d",
														foreach_current_index(column) + 1)));
	if (rows != NIL)
		alternatives =
			lappend(alternatives, psprintf("EXISTS (SELECT FROM (VALUES %s) AS rejected WHERE %s)",
										   join_strings(rows, ", "), join_conditions(tests)));
	return alternatives ? psprintf("(%s)", join_strings(alternatives, " OR ")) : NULL;
}

char *
rejected_rows_condition(const StreamPlan *plan)
{
	const List *keys = rejections_load_source_keys(plan->stream);

	return keys ? matches_any(quarantine_create(plan), keys) : NULL;
}

bool
rejected_rows_are_untraceable(const StreamPlan *plan)
{
	const Quarantine *quarantine = quarantine_create(plan);

	foreach_ptr (const char, key, rejections_load_source_keys(plan->stream))
		if (values_of(quarantine, key) == NIL)
			return true;
	return false;
}

void
rejected_keys_read(const StreamPlan *plan, const RowShape *key_shape, Sink *sink, RowFocus *focus)
{
	char *rejected =
		plan->transform != NULL && plan->transform->may_filter && plan_key_is_traced(plan)
			? rejected_rows_condition(plan)
			: NULL;
	void (*finish)(Sink *) = sink->finish;
	StreamPlan untransformed = *plan;
	RowShape origins = *key_shape;

	if (rejected == NULL)
		return;
	untransformed.transform = NULL;
	origins.columns = CreateTupleDescCopy(key_shape->columns);
	for (int i = 0; i < origins.nread; i++)
		namestrcpy(&TupleDescAttr(origins.columns, i)->attname,
				   plan_origin(plan, shape_column_name(key_shape, i))->name);
	sink->finish = sink_holds_nothing_back;
	(void) flow_move_all(
		&(FlowRequest){&untransformed,
					   {plan->table, &origins, list_make1(rejected), .max_rows = ALL_ROWS},
					   .sink = sink,
					   .focus = focus,
					   .skips_bad_rows = true});
	sink->finish = finish;
}

/* The source_keys of those that the source has. */
static NameMap *
find_at_source(const Quarantine *quarantine, const StreamPlan *plan, const List *source_keys)
{
	const char *condition = matches_any(quarantine, source_keys);
	NameMap *found = NULL;
	List *outputs = NIL;
	const TextRows *rows;

	if (condition == NULL)
		return NULL;
	foreach_ptr (const SourceColumn, column, quarantine->finding)
		outputs = lappend(outputs, psprintf("(%s) COLLATE pg_catalog.\"C\"",
											deparse_printed(deparse_column(column))));
	rows = reader_query(plan->reader, QUERY_DATA,
						psprintf("SELECT DISTINCT %s FROM %s WHERE %s", join_strings(outputs, ", "),
								 deparse_from(plan->table), condition));
	if (rows->ncolumns != list_length(outputs))
		elog(ERROR, "the source has returned other columns than it was asked for");
	for (int row = 0; row < rows->nrows; row++)
		(void) name_map_add(&found,
							source_key_of(quarantine, &rows->cells[(size_t) row * rows->ncolumns]),
							outputs);
	return found;
}

/* An entry under an earlier key stays until all rows have been read again. */
void
quarantine_end_pass(Chunk *chunk)
{
	Attempt *attempt = chunk->attempt;
	const List *keys = attempt->has_rejections || stream_quarantines(attempt->stream)
						   ? rejections_load_source_keys(attempt->stream)
						   : NIL;
	bool has_read_all = chunk->pass->from == NULL &&
						(chunk->pass->reads_all || !attempt->run->request->mode.is_backfill);
	const Quarantine *quarantine = keys ? quarantine_create(attempt->plan) : NULL;
	NameMap *found = keys ? find_at_source(quarantine, attempt->plan, keys) : NULL;

	attempt->has_rejections = false;
	foreach_ptr (char, key, keys)
		if (name_map_find(found, key) == NULL &&
			(has_read_all || values_of(quarantine, key) != NIL))
			rejection_delete(attempt->stream, key);
		else
			attempt->has_rejections = true;
}

/* It is no news unless the run has rejected some. */
void
quarantine_report(Run *run)
{
	int64 count = run->stream->is_group || !destination_of(run->stream)->compares_rows
					  ? 0
					  : rejections_count(run->stream);

	if (count > 0)
		run_report(run, &(Warning){psprintf(INT64_FORMAT " %s rejected: see incsync.rejected",
											count, count == 1 ? "row is" : "rows are"),
								   psprintf("Mend the cause, and run: SELECT incsync_retry(%s);",
											quote_literal_cstr(stream_name(run->stream))),
								   run->record->counts.rejected == 0});
}
