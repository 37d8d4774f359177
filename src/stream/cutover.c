/*
 * The last step of a migration: proving that the copy is whole, and handing it to the application.
 *
 * The proof is that nobody has written at the source from before the last run until after the
 * comparison.  Only the last steps change anything but rows, so a refusal leaves the streams as
 * they were.  A rehearsal takes the same steps, but expects writers, and makes none of those
 * changes.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "common/string.h"
#include "utils/builtins.h"

#include "catalog/rejections.h"
#include "catalog/schedules.h"
#include "catalog/slots.h"
#include "common/document.h"
#include "common/error.h"
#include "common/query.h"
#include "common/settings.h"
#include "run/failure.h"
#include "run/schema.h"
#include "schedule/shmem.h"
#include "site/site.h"
#include "stream/coverage.h"
#include "stream/cutover.h"
#include "stream/differences.h"
#include "stream/inspect.h"
#include "stream/kinds.h"
#include "stream/writers.h"

#define MOST_NAMED 50

typedef struct Cutover
{
	const CutoverRequest *request;
	const Stream *head;
	List *streams; /* that have a source table */
	WriterWatch *watch;
	bool has_writers; /* in a rehearsal */
	int64 *counts;	  /* of each stream's rows at the source */
	MirrorReport report;

	/* Of the step. */
	char *(*step)(struct Cutover *cutover);
	char *detail;
	bool is_ok;
} Cutover;

static char *
refuse(Cutover *cutover, char *detail)
{
	cutover->is_ok = false;
	return detail;
}

static char *
some_of(List *texts)
{
	int more = list_length(texts) - MOST_NAMED;

	return psprintf("%s%s", join_strings(list_truncate(texts, MOST_NAMED), "; "),
					more > 0 ? psprintf("; and %d more", more) : "");
}

/* A sentence to append, or nothing. */
static char *
remark(const char *words, List *texts)
{
	return texts ? psprintf(". %s: %s", words, some_of(texts)) : "";
}

static List *
all_streams(const Stream *head)
{
	return head->is_group ? streams_of_group(head) : list_make1(stream_reload(head->id));
}

static void
require_mirror(const Stream *stream)
{
	const char *reason =
		stream_is_dynamic(stream)	   ? "It is a dynamic table."
		: !stream_writes_table(stream) ? "Its destination is files."
		: !option_is(&stream->options, OPT_WRITE_MODE, "merge")
			? "It keeps a history, which is no copy of the source's table."
		: option_is(&stream->options, OPT_DELETES, "soft")
			? "It keeps the rows that the source has deleted, and the application would see them."
			: NULL;

	if (reason != NULL)
		refuse_stream(stream, "be cut over", reason, "To stop it, use incsync_pause.");
}

static void
find_streams(Cutover *cutover)
{
	cutover->streams = NIL;
	foreach_ptr (Stream, stream, all_streams(cutover->head))
	{
		require_mirror(stream);
		if (!stream_health(stream->id)->table_missing)
			cutover->streams = lappend(cutover->streams, stream);
	}
}

static char *
check_writers(Cutover *cutover)
{
	const CutoverRequest *request = cutover->request;
	const char *writer;
	const char *roles;

	if (cutover->streams == NIL)
		return refuse(cutover, "the source has no table that the stream copies");
	cutover->watch = writers_create();
	writers_watch(cutover->watch, cutover->streams);
	writer = writers_await_end(cutover->watch, request->is_rehearsal ? 0 : request->patience_ms);
	cutover->has_writers = writer != NULL;
	if (writer != NULL)
		return request->is_rehearsal
				   ? psprintf("%s, and must have stopped for the real one", writer)
				   : refuse(cutover,
							psprintf("%s. Stop the source's writers, and call it again", writer));
	roles = writers_connected(cutover->watch);
	return roles ? psprintf("nobody is writing, but these roles are still connected: %s", roles)
				 : "nobody is writing";
}

/* From here on no run can come between. */
static char *
run_once_more(Cutover *cutover)
{
	const ErrorData *error = cutover->request->run(cutover->head);

	if (error != NULL)
		return refuse(cutover, error_summary(error));
	cutover->head = stream_lock_and_reload(cutover->head);
	foreach_ptr (const Stream, stream, all_streams(cutover->head))
		(void) stream_lock_and_reload(stream);
	find_streams(cutover);

	return "it has succeeded";
}

static bool
leaves_out_rows(const Stream *stream)
{
	return stream_option(stream, OPT_WHERE) != NULL || stream_option(stream, OPT_QUERY) != NULL ||
		   stream->transform != NULL || stream_option(stream, OPT_MASK) != NULL ||
		   option_bool(&stream->options, OPT_ROW_SECURITY);
}

static char *
compare_rows(Cutover *cutover)
{
	List *differing = NIL;
	List *shaped = NIL;
	int64 total = 0;
	int64 rejected = rejections_count(cutover->head);

	if (rejected > 0)
		return refuse(
			cutover,
			psprintf(
				INT64_FORMAT
				" %s rejected: see incsync.rejected. Mend the cause, and run: SELECT incsync_retry(%s);",
				rejected, rejected == 1 ? "row is" : "rows are",
				quote_literal_cstr(stream_name(cutover->head))));

	/* The run may have found other tables. */
	writers_watch(cutover->watch, cutover->streams);
	cutover->counts = palloc(sizeof(int64) * list_length(cutover->streams));
	foreach_ptr (const Stream, stream, cutover->streams)
	{
		Verification result =
			verify_stream(stream, cutover->has_writers ? VERIFY_DELIVERED_ROWS : VERIFY_ALL_ROWS);

		total += result.source_rows;
		cutover->counts[foreach_current_index(stream)] =
			stream->transform ? -1 : result.source_rows;

		/* Rows that share a key compare as one. */
		if (result.missing + result.extra + result.different > 0 ||
			(result.source_rows != result.destination_rows && !cutover->has_writers))
			differing =
				lappend(differing,
						psprintf("%s has " INT64_FORMAT " rows for the source's " INT64_FORMAT
								 ", with " INT64_FORMAT " missing, " INT64_FORMAT
								 " extra and " INT64_FORMAT " different%s%s",
								 stream_table_name(stream), result.destination_rows,
								 result.source_rows, result.missing, result.extra, result.different,
								 result.sample_keys ? ", such as " : "",
								 result.sample_keys ? (char *) linitial(result.sample_keys) : ""));
		if (leaves_out_rows(stream))
			shaped = lappend(shaped, stream_table_name(stream));
	}
	if (differing == NIL)
		return psprintf("all " INT64_FORMAT " rows of %d tables are equal%s", total,
						list_length(cutover->streams),
						remark("These have only what their streams select", shaped));
	if (cutover->has_writers)
		return psprintf("some differ, as they will while the source is written: %s",
						some_of(differing));
	return refuse(cutover, psprintf("%s. %s", some_of(differing), overwrite_hint(cutover->head)));
}

static bool
has_stream_that_is_cut_over(const Cutover *cutover, const char *table)
{
	foreach_ptr (const Stream, other, streams_of_same_source(cutover->head))
		if (same_text(stream_option(other, OPT_SOURCE_TABLE), table) &&
			(other->is_cut_over || cutover->request->is_rehearsal))
			return true;
	return false;
}

/* NULL if it is not in the way. */
static const char *
why_missed(const Cutover *cutover, Document *left_out, const char *table)
{
	const char *reason = document_text(left_out, table);

	if (same_text(reason, HAS_OWN_STREAM))
		return has_stream_that_is_cut_over(cutover, table) ? NULL
														   : HAS_OWN_STREAM
				   ", which must be cut over first";
	return reason ? reason : "the group has yet to find it, as incsync_rediscover does";
}

/* Whether each is in the way, and what it is. */
/* clang-format off */
static const char uncopied_query[] =
	"SELECT EXISTS (SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = ANY (%1$s::regclass[]) AND attnum > 0 AND 'oid'::regtype IN (t.oid, typbasetype, typelem)),"
	" count(*) || ' large objects' FROM pg_largeobject_metadata HAVING count(*) > 0"
	" UNION ALL SELECT false, pg_describe_object(tableoid, oid, 0) FROM (SELECT tableoid, oid FROM pg_cast UNION ALL SELECT tableoid, oid FROM pg_event_trigger UNION ALL SELECT tableoid, oid FROM pg_default_acl) o"
	" WHERE oid >= " CppAsString2(FirstNormalObjectId) " AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (o.tableoid, o.oid) AND deptype IN ('e', 'i'))"
	" UNION ALL SELECT false, 'the database''s setting ' || split_part(unnest(setconfig), '=', 1) FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase WHERE datname = current_database()"
	" UNION ALL SELECT false, 'the functions of schema ' || pronamespace::regnamespace FROM pg_proc p WHERE oid >= " CppAsString2(FirstNormalObjectId)
	" AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (p.tableoid, p.oid) AND deptype IN ('e', 'i'))"
	" AND pronamespace NOT IN (SELECT relnamespace FROM pg_class WHERE oid = ANY (%1$s::regclass[])) GROUP BY pronamespace";
/* clang-format on */

/* What belongs to the source's database, and so to no mirror of its schemas. */
static const TextRows *
find_uncopied(const Cutover *cutover)
{
	RoleSwitch caller = stream_act_as_owner(cutover->head);
	StreamPlan *plan = plan_connect(cutover->head);
	List *tables = NIL;
	const TextRows *rows;

	foreach_ptr (const Stream, stream, cutover->streams)
		if (stream_option(stream, OPT_SOURCE_TABLE) != NULL)
			tables = lappend(tables, unconstify(char *, stream_option(stream, OPT_SOURCE_TABLE)));
	rows = reader_query(plan->reader, QUERY_CATALOG,
						psprintf(uncopied_query, quote_literal_cstr(list_to_array_text(tables))));
	plan_close(plan);
	role_leave(caller);
	return rows;
}

static bool
has_large_objects_here(const Cutover *cutover)
{
	RoleSwitch caller = stream_act_as_owner(cutover->head);
	bool has_any = site_catalog_query(stream_server(cutover->head),
									  "SELECT FROM pg_largeobject_metadata LIMIT 1")
					   ->nrows > 0;

	role_leave(caller);
	return has_any;
}

static char *
check_tables(Cutover *cutover)
{
	const Stream *head = cutover->head;
	TableList source = group_list_source(head);
	Document *left_out = document_parse(head->is_group ? group_load_left_out(head) : "{}");
	const List *matching = head->is_group ? group_matching_tables(head, &source) : NIL;
	NameMap *copied = NULL;
	List *missed = NIL;
	List *unasked = NIL;
	const TextRows *uncopied = find_uncopied(cutover);

	foreach_ptr (Stream, stream, cutover->streams)
		if (stream_option(stream, OPT_SOURCE_TABLE) != NULL)
			(void) name_map_add(&copied, stream_option(stream, OPT_SOURCE_TABLE), stream);
	foreach_ptr (BaseTable, table, source.tables)
	{
		char *name = table_sql_name(&table->name);
		const char *reason;

		if (name_map_find(copied, name) != NULL ||
			(source.is_this_database &&
			 (stream_server(head) ? streams_pushing_to(stream_server(head), list_make1(name)) != NIL
								  : table_is_destination(table->oid))))
			continue;
		reason = list_member_ptr(matching, table) && group_covers(head, &table->name)
					 ? why_missed(cutover, left_out, name)
					 : NULL;
		if (reason != NULL)
			missed = lappend(missed,
							 psprintf("%s is left out: %.*s", name,
									  (int) strlen(reason) - pg_str_endswith(reason, "."), reason));
		else
			unasked = lappend(unasked, name);
	}
	for (int row = 0; row < uncopied->nrows; row++)
	{
		if (rows_bool(uncopied, row, 0) && !has_large_objects_here(cutover))
			return refuse(
				cutover,
				psprintf(
					"the source has %s, which no stream copies, and a column that may refer to them. Bring them with: pg_dump --data-only --blobs --exclude-table='*.*'",
					rows_required(uncopied, row, 1)));
		unasked = lappend(unasked, rows_required(uncopied, row, 1));
	}
	if (missed != NIL)
		return refuse(cutover, psprintf("%s. Mend that, or put it in option exclude_tables%s",
										some_of(missed),
										remark("The stream is not meant to copy these", unasked)));
	return psprintf("none is left out%s",
					remark("But the stream is not meant to copy these", unasked));
}

static List *
describe_differences(const MirrorReport *report, bool are_harmless)
{
	List *texts = NIL;

	foreach_ptr (const Difference, difference, report->differences)
		if (difference->is_harmless == are_harmless)
			texts = lappend(texts, psprintf("%s %s is %s", difference->kind, difference->object,
											difference->change));
	return texts;
}

static char *
check_schema(Cutover *cutover)
{
	List *harmful;

	cutover->report = compare_definitions(cutover->head);
	harmful = describe_differences(&cutover->report, false);
	if (harmful != NIL)
		return refuse(
			cutover,
			psprintf(
				"%s. For the statements that close these, run: SELECT * FROM incsync_schema_diff(%s);",
				some_of(harmful), quote_literal_cstr(stream_name(cutover->head))));
	return psprintf("nothing that the application needs differs%s",
					remark("But", describe_differences(&cutover->report, true)));
}

static char *
check_unchanged(Cutover *cutover)
{
	const char *writer =
		cutover->has_writers ? NULL : writers_since(cutover->watch, cutover->counts);

	if (writer != NULL && !cutover->request->is_rehearsal)
		return refuse(cutover,
					  psprintf("%s. Stop the source's writers, and call it again", writer));
	return writer != NULL || cutover->has_writers
			   ? "the source is still written, so this proves nothing yet"
			   : "nobody has written since before the run";
}

/* All are read before any is set.  Nothing takes back a setval, and another call repeats it. */
static char *
set_sequences(Cutover *cutover)
{
	RoleSwitch caller = stream_act_as_owner(cutover->head);
	StreamPlan *plan = plan_connect(cutover->head);
	List *states = NIL;

	settings_set("search_path", CATALOG_SEARCH_PATH);
	foreach_ptr (const SequencePair, pair, cutover->report.sequences)
		states = lappend(
			states, reader_query(plan->reader, QUERY_CATALOG,
								 psprintf("SELECT last_value, is_called FROM %s", pair->original)));
	plan_close(plan);
	foreach_ptr (const SequencePair, pair,
				 cutover->request->is_rehearsal ? NIL : cutover->report.sequences)
	{
		const TextRows *state = list_nth(states, foreach_current_index(pair));

		(void) site_query(stream_server(cutover->head), SITE_WRITES | SITE_CATALOG,
						  psprintf("SELECT setval(%s, " INT64_FORMAT ", %s)",
								   quote_literal_cstr(pair->copy), rows_int(state, 0, 0),
								   rows_bool(state, 0, 1) ? "true" : "false"));
	}
	role_leave(caller);
	return psprintf("%d %s the source's values", list_length(states),
					cutover->request->is_rehearsal ? "would get" : "got");
}

static void
make_last_objects(const Cutover *cutover)
{
	MirrorRequest request = schema_request(cutover->head);
	MirrorReport report;

	request.is_after_rows = request.is_cut_over = true;
	(void) mirror_follow(&request);
	report = mirror_compare(&request);
	if (describe_differences(&report, false) != NIL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("%s", some_of(describe_differences(&report, false)))));
}

static char *
pause_for_good(Cutover *cutover)
{
	const Stream *head = cutover->head;

	if (cutover->request->is_rehearsal)
		return psprintf("the streams would be paused%s",
						remark("These would be made", cutover->report.for_cut_over));
	if (cutover->report.for_cut_over != NIL)
		make_last_objects(cutover);
	foreach_ptr (const Stream, member, head->is_group ? streams_of_group(head) : NIL)
		stream_save_cut_over(member, true);
	stream_save_cut_over(head, true);
	destinations_keep_positions(cutover->streams, POSITION_OF_STREAM);
	schedule_set_paused(head, true, false);
	launcher_wakeup_at_commit();
	return psprintf("the streams are paused, and refuse to run until incsync_resume(%s)%s",
					quote_literal_cstr(stream_name(head)),
					remark("These were made", cutover->report.for_cut_over));
}

static char *
describe_slots(Cutover *cutover)
{
	List *commands = NIL;

	foreach_ptr (const Stream, stream, all_streams(cutover->head))
	{
		const SlotRecord *record = stream_follows_log(stream) ? slot_record_load(stream) : NULL;
		char *command = record ? psprintf("SELECT pg_drop_replication_slot(%s);",
										  quote_literal_cstr(record->slot))
							   : NULL;

		if (command != NULL && !names_contain(commands, command))
			commands = lappend(commands, command);
	}
	if (commands == NIL)
		return "the source has no slot for the streams";
	return psprintf(
		"the source keeps WAL for the streams until you run: SELECT incsync_drop_stream(%s); That drops the slot and the publications that incsync has made. To free only the slot, run at the source: %s",
		quote_literal_cstr(stream_name(cutover->head)), join_strings(commands, " "));
}

static const struct
{
	const char *name;
	char *(*take)(Cutover *cutover);
} steps[] = {
	{"writers", check_writers},	  {"run", run_once_more},	 {"rows", compare_rows},
	{"tables", check_tables},	  {"schema", check_schema},	 {"unchanged", check_unchanged},
	{"sequences", set_sequences}, {"pause", pause_for_good}, {"slot", describe_slots},
};

static void
take_step(void *argument)
{
	Cutover *cutover = argument;

	cutover->detail = cutover->step(cutover);
}

List *
cut_over(const CutoverRequest *request)
{
	Cutover cutover = {request, request->stream, .is_ok = true};
	List *findings = NIL;

	if (cutover.head->group_id != 0)
		refuse_stream(cutover.head, "be cut over by itself", "It is a member of a group.",
					  "Cut over the group.");
	if (IsolationUsesXactSnapshot())
		refuse_stream(cutover.head, "be cut over in a transaction above READ COMMITTED",
					  "That would not see the rows of the last run.",
					  "Use BEGIN ISOLATION LEVEL READ COMMITTED.");
	require_mirror(cutover.head);
	if (cutover.head->is_cut_over)
		return list_make2(make_finding("pause", VERDICT_OK, "the stream has been cut over already"),
						  make_finding("slot", VERDICT_OK, describe_slots(&cutover)));
	find_streams(&cutover);
	for (int i = 0; i < lengthof(steps) && cutover.is_ok; i++)
	{
		const ErrorData *error = NULL;

		/* In a subtransaction, a run would not go to a worker. */
		cutover.step = steps[i].take;
		if (cutover.step == run_once_more)
			take_step(&cutover);
		else
			error = catch_all_but_cancel(take_step, &cutover);
		cutover.is_ok &= error == NULL;
		findings = lappend(findings,
						   make_finding(steps[i].name, cutover.is_ok ? VERDICT_OK : VERDICT_PROBLEM,
										error ? error_summary(error) : cutover.detail));
	}
	return findings;
}
