/*
 * Running several streams in the order of their dependencies.  Members of a group that follow each
 * other share a round.
 *
 * Under foreign keys, one run of each is not always enough.  A child may have rows whose parents
 * are newer than the parent's pass, and a parent cannot delete what a child still refers to.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "catalog/schedules.h"
#include "common/error.h"
#include "common/namemap.h"
#include "common/names.h"
#include "common/query.h"
#include "run/methods.h"
#include "schedule/graph.h"
#include "worker/dispatch.h"
#include "worker/run_all.h"

typedef struct Series
{
	const char *options;
	bool runs_here;
	NameMap *entries; /* by id */
	List *unreachable_sources;
	ErrorData *first_error;
} Series;

typedef struct Entry
{
	GraphNode node;
	const Stream *stream;
	Series *series;
	RunRequest request;
	Outcome last;
	bool has_had_round; /* of its group, and has not run since */
	bool was_quiet;
	List *run_ids; /* as text */
} Entry;

static Entry *
find_entry(const Series *series, int32 stream_id)
{
	return name_map_find(series->entries, int_to_text(stream_id));
}

static Entry *
entry_of(Series *series, const Stream *stream)
{
	Entry *entry = find_entry(series, stream->id);

	if (entry != NULL)
		return entry;
	entry = palloc(sizeof(Entry));
	*entry = (Entry){{stream->id}, stream, series};
	(void) name_map_add(&series->entries, int_to_text(stream->id), entry);
	return entry;
}

static bool
runs_here(const Entry *entry)
{
	return entry->series->runs_here && stream_lasting_effect(entry->stream) == NULL;
}

static void
dispatch(void *argument)
{
	Entry *entry = argument;

	entry->last = runs_here(entry) ? run_here(stream_name(entry->stream), &entry->request)
								   : run_in_worker(entry->stream, &entry->request);
}

/* In a transaction, the failed run's own record is rolled back with it. */
static int64
record_failure_here(const Entry *entry, const ErrorData *error)
{
	const Stream *stream = stream_get_locked(stream_name(entry->stream));
	RunRecord record = {
		run_record_start(stream, GetUserNameFromId(GetUserId(), false), &entry->request.mode)};

	run_record_fail(&record, "failed", error->sqlerrcode, error_summary(error));
	return record.id;
}

static void
note_failure(Entry *entry, ErrorData *error, bool warns)
{
	Series *series = entry->series;
	const char *source = stream_option(entry->stream, OPT_SOURCE);

	error->elevel = ERROR;
	entry->last.error = error;
	if (series->first_error == NULL)
		series->first_error = error;
	if (source != NULL && ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_CONNECTION_EXCEPTION)
		series->unreachable_sources = lappend(series->unreachable_sources, pstrdup(source));

	if (warns)
		ereport(WARNING,
				(errcode(error->sqlerrcode),
				 errmsg("stream \"%s\" failed: %s", stream_name(entry->stream), error->message),
				 error->detail ? errdetail_internal("%s", error->detail) : 0,
				 error->hint ? errhint("%s", error->hint) : 0));
}

static void
note_record(Entry *entry)
{
	if (entry->last.run_id != 0)
		entry->run_ids = lappend(entry->run_ids, int_to_text(entry->last.run_id));
}

static void
run_entry(Entry *entry, RunRequest request)
{
	const char *source = stream_option(entry->stream, OPT_SOURCE);
	ErrorData *error;

	entry->request = request;
	entry->request.options = entry->series->options;
	entry->request.only_lasting = entry->series->runs_here && !runs_here(entry);
	entry->request.mode.is_second_try =
		source != NULL && names_contain(entry->series->unreachable_sources, source);
	entry->last = (Outcome){0};
	entry->has_had_round = entry->was_quiet = false;

	if (!request.names_members || request.member_ids != NIL)
		note_lasting_effect(entry->stream);
	error = catch_error(dispatch, entry);
	error = error ? error : entry->last.error;
	if (error != NULL && error_is_cancel(error))
	{
		error->elevel = ERROR;
		ThrowErrorData(error);
	}
	if (error != NULL && runs_here(entry) && entry->last.run_id == 0)
		entry->last.run_id = record_failure_here(entry, error);
	if (error != NULL)
		note_failure(entry, error, true);
	note_record(entry);
}

/* An error that many members have had at once is worth one warning. */
static void
apply_reports(const Entry *group)
{
	bool has_warned = group->last.error != NULL;

	foreach_ptr (const RunReport, report, group->last.reports)
	{
		Entry *entry = find_entry(group->series, report->stream_id);

		if (entry == NULL || entry == group || report->was_left)
			continue;
		entry->last = (Outcome){report->run_id};
		entry->has_had_round = true;
		entry->was_quiet = report->was_quiet;
		note_record(entry);
		if (report->error != NULL)
			note_failure(entry, report->error, !(report->is_echo && has_warned));
		has_warned |=
			report->error != NULL && (report->is_echo || stream_is_consistent(entry->stream));
	}
}

static const StreamHealth *
health_after_success(const Entry *entry)
{
	static const StreamHealth none = {0};
	const StreamHealth *health =
		entry->last.error || entry->was_quiet || stream_is_consistent(entry->stream)
			? NULL
			: stream_health_find(entry->stream->id);

	return health ? health : &none;
}

static void
run_alone(Entry *entry, bool overwrite, bool has_peers)
{
	run_entry(entry, (RunRequest){.mode = {.overwrite = overwrite, .has_peers = has_peers}});
}

/* A pass that has stopped for its parents keeps its upper bound, so one more run of each does. */
static void
catch_up_with_parents(Entry *entry)
{
	if (entry->node.referenced == NIL || !health_after_success(entry)->awaits_parents)
		return;

	foreach_ptr (Entry, other, entry->node.referenced)
	{
		if (other->last.error != NULL || stream_is_consistent(other->stream))
			continue;
		run_alone(other, false, true);
		catch_up_with_parents(other);
	}
	run_alone(entry, false, true);
}

/* A consistent group's round has all its members, whichever are asked for. */
static void
run_in_one_round(Entry *group, const List *members)
{
	RunRequest request = {.names_members = true};

	foreach_ptr (Entry, member, members)
	{
		member->has_had_round = false;
		request.member_ids = lappend_int(request.member_ids, member->stream->id);
	}
	run_entry(group, request);
	apply_reports(group);
}

/* Takes the entries that the round of their group, which may be NULL, has just been asked for. */
static void
finish_runs(const Entry *group, const List *entries, bool overwrite)
{
	foreach_ptr (Entry, entry, entries)
	{
		if (!entry->has_had_round && group != NULL && group->last.error != NULL &&
			group->last.reports == NIL)
			entry->last = (Outcome){.error = group->last.error};
		else if (!entry->has_had_round)
			run_alone(entry, overwrite, true);
		catch_up_with_parents(entry);
	}
}

static void
finish_deletes(const List *entries)
{
	for (int i = list_length(entries) - 1; i >= 0; i--)
	{
		const StreamHealth *health = health_after_success(list_nth(entries, i));

		if (health->deletes_pending || health->awaits_parents)
			run_alone(list_nth(entries, i), false, false);
	}
}

/* Takes streams by rising id, and leaves out groups. */
static List *
entries_in_order(Series *series, const List *streams)
{
	List *entries = NIL;

	foreach_ptr (const Stream, stream, streams)
		if (!stream->is_group)
			entries = lappend(entries, entry_of(series, stream));
	return graph_sort(entries);
}

/* Decided once for all, since the first run in this transaction would decide it for the rest. */
static Series
begin_series(const List *streams, const char *options)
{
	foreach_ptr (const Stream, stream, streams)
	{
		const char *reason = reason_to_run_here(stream);

		if (reason == NULL)
			continue;
		if (stream_lasting_effect(stream) == NULL)
			ereport(NOTICE,
					(errmsg("the streams run in this transaction, and commit or roll back with it"),
					 errdetail("%s", reason)));
		return (Series){options, true};
	}
	return (Series){options};
}

static char *
result_of(const Entry *entry)
{
	return run_records_sum(entry->stream, entry->last.run_id, entry->run_ids,
						   entry->last.error ? error_summary(entry->last.error) : NULL);
}

static void
raise_first_error(const Series *series)
{
	if (series->first_error != NULL)
		ThrowErrorData(series->first_error);
}

/* Takes neighbours in the order that are of one group, or of none. */
static void
run_neighbours(Series *series, const List *entries)
{
	const Stream *first = ((Entry *) linitial(entries))->stream;
	Entry *group = find_entry(series, first->group_id);

	if (group == NULL && runs_with_its_group(first, &(RunMode){0}))
		group = entry_of(series, stream_reload(first->group_id));
	if (group != NULL)
		run_in_one_round(group, entries);
	finish_runs(group, entries, false);
}

/* A group has a result only if the search for its tables fails. */
List *
run_all(const char *pattern, bool raises_error)
{
	List *streams = streams_matching(pattern);
	Series series = begin_series(streams, "{}");
	List *results = NIL;
	List *neighbours = NIL;
	List *entries;
	bool has_searched = false;

	foreach_ptr (const Stream, stream, streams)
	{
		Entry *group = stream->is_group ? entry_of(&series, stream) : NULL;
		const StreamHealth *health = group ? stream_health_find(stream->id) : NULL;

		if (health == NULL || health->rediscover_at > GetCurrentTimestamp())
			continue;
		run_in_one_round(group, NIL);
		has_searched = true;
		if (group->last.error != NULL)
			results = lappend(results, result_of(group));
	}

	entries = entries_in_order(&series, has_searched ? streams_matching(pattern) : streams);
	foreach_ptr (Entry, entry, entries)
	{
		int next = foreach_current_index(entry) + 1;

		neighbours = lappend(neighbours, entry);
		if (next < list_length(entries) &&
			((Entry *) list_nth(entries, next))->stream->group_id == entry->stream->group_id)
			continue;
		run_neighbours(&series, neighbours);
		neighbours = NIL;
	}
	finish_deletes(entries);

	foreach_ptr (const Entry, entry, entries)
		results = lappend(results, result_of(entry));
	if (raises_error)
		raise_first_error(&series);
	return results;
}

static bool
were_all_quiet(const Entry *group)
{
	foreach_ptr (const RunReport, report, group->last.reports)
		if (!report->was_quiet && report->stream_id != group->stream->id)
			return false;
	return true;
}

/* Returns the group's own entry, with the records of all. */
static Entry *
run_whole_group(Series *series, const Stream *group, bool overwrite)
{
	Entry *own = entry_of(series, group);
	List *entries;

	run_entry(own, (RunRequest){.mode.overwrite = overwrite});
	entries = were_all_quiet(own) ? NIL : entries_in_order(series, streams_of_group(group));
	apply_reports(own);
	finish_runs(own, entries, overwrite);
	finish_deletes(entries);

	foreach_ptr (const Entry, entry, entries)
		own->run_ids = list_concat(own->run_ids, entry->run_ids);
	foreach_ptr (const RunReport, report, entries ? NIL : own->last.reports)
		own->run_ids = lappend(own->run_ids, int_to_text(report->run_id));
	return own;
}

/* Returns the totals.  The first error is raised once all members have had their turn. */
char *
run_group(const Stream *group, bool overwrite, const char *options)
{
	Series series = begin_series(list_make1(unconstify(Stream *, group)), options);
	const Entry *own = run_whole_group(&series, group, overwrite);

	raise_first_error(&series);
	return result_of(own);
}

/* For a group or a stream by itself.  Returns the first error, or NULL. */
ErrorData *
try_to_run(const Stream *stream)
{
	Series series = begin_series(list_make1(unconstify(Stream *, stream)), "{}");

	if (stream->is_group)
		(void) run_whole_group(&series, stream, false);
	else
		run_alone(entry_of(&series, stream), false, false);
	return series.first_error;
}

/* Runs its group, and returns the member's share. */
char *
run_with_group(const Stream *member, const char *options)
{
	Series series = begin_series(list_make1(stream_reload(member->group_id)), options);
	Entry *entry = entry_of(&series, member);

	run_neighbours(&series, list_make1(entry));
	raise_first_error(&series);
	return result_of(entry);
}

char *
run_any(const Stream *stream, const char *options)
{
	if (stream->is_group)
		return run_group(stream, false, options);
	return runs_with_its_group(stream, &(RunMode){0}) ? run_with_group(stream, options)
													  : run_one(stream, &(RunMode){0}, options);
}
