/*
 * One starting point for the first copies of many members.
 *
 * A slot for a snapshot costs a connection, and waits for the source's open transactions.  And each
 * different position makes the joint start reading the log anew.  So a member that takes a snapshot
 * first publishes the tables of the members after it, its companions, and then keeps the snapshot
 * for them.
 *
 * A companion must have seen its table as it was before the snapshot, like any other copy.  It has,
 * if a survey from before the slot was made shows the same versions as one after it has opened.  If
 * not, it takes a snapshot of its own.
 *
 * The source can vacuum nothing that the snapshot sees, so that is kept for a minute at most.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "capture/log/capture.h"
#include "capture/log/companions.h"
#include "common/error.h"
#include "common/list.h"
#include "common/names.h"
#include "run/round.h"
#include "source/survey.h"

#define KEEP_SNAPSHOT_MS 60000

/* One transaction of the source locks all their tables. */
#define MOST_COMPANIONS 200

typedef struct Companion
{
	int32 stream_id;
	char *publication;
	SurveyedTable table;
} Companion;

typedef struct SharedStart
{
	List *companions; /* that have yet to ask */
	Reader *holder;	  /* of the snapshot */
	XLogRecPtr position;
	TimeLineID timeline;
} SharedStart;

/* Their publication can harm no writer, whatever else may be wrong with their streams. */
static const char plain_tables_query[] =
	"SELECT EXISTS (SELECT FROM pg_class c WHERE oid = g.oid AND relkind = 'r' AND relpersistence = 'p' AND relreplident IN ('d', 'f')"
	" AND NOT relhassubclass AND NOT relispartition AND pg_has_role(relowner, 'USAGE')"
	" AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate AND indisvalid)"
	" AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '')),"
	" EXISTS (SELECT FROM pg_publication WHERE pubname = g.publication)"
	" FROM unnest('%s'::oid[], %s::name[]) WITH ORDINALITY g(oid, publication, place) ORDER BY place";

static List *
streams_yet_to_copy(const Run *run)
{
	List *streams = NIL;
	bool is_after = false;

	foreach_ptr (Member, member, run->round->members)
	{
		if (is_after && !member->is_out && !member->is_apart && member->standing.needs_copy &&
			!member->standing.table_missing && list_length(streams) < MOST_COMPANIONS)
			streams = lappend(streams, unconstify(Stream *, member_stream(member)));
		is_after |= member == run->member;
	}
	return streams;
}

static bool
can_share_start(const SlotRecord *record, const SlotRecord *own)
{
	return record != NULL && record->made_publication && XLogRecPtrIsInvalid(record->position) &&
		   same_text(record->slot, own->slot) && same_text(record->home, own->home) &&
		   (record->source_database == NULL ||
			same_text(record->source_database, own->source_database));
}

/* Their records commit with its own, so that dropping them finds their publications. */
void
companions_claim(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	const Run *run = attempt->run;
	const List *streams =
		run->round->copy_state == NULL && run->request->leaves_log && log->setup->may_create
			? streams_yet_to_copy(run)
			: NIL;

	foreach_ptr (SlotRecord, record, streams ? slot_records_load(streams) : NIL)
	{
		const Stream *stream = list_nth(streams, foreach_current_index(record));
		MemoryContext context;
		Companion *companion;

		if (!can_share_start(record, log->record))
			continue;
		record->source_database = log->record->source_database;
		slot_record_save(stream, record);

		context = MemoryContextSwitchTo(attempt->memory);
		companion = palloc(sizeof(Companion));
		*companion = (Companion){
			stream->id, pstrdup(record->publication), {stream_option(stream, OPT_SOURCE_TABLE)}};
		log->companions = lappend(log->companions, companion);
		MemoryContextSwitchTo(context);
	}
}

static void
survey_companions(Reader *reader, const List *companions)
{
	List *tables = NIL;

	foreach_ptr (Companion, companion, companions)
		tables = lappend(tables, &companion->table);
	if (tables != NIL)
		(void) survey_tables(reader, tables, true);
}

static void
publish_plain_tables(void *argument)
{
	LogAttempt *log = argument;
	Reader *reader = log->plan->reader;
	List *commands = list_make1("SET LOCAL lock_timeout = '" SHORT_LOCK_TIMEOUT "'");
	List *oids = NIL;
	List *publications = NIL;
	List *plain = NIL;
	const TextRows *rows;

	survey_companions(reader, log->companions);
	foreach_ptr (Companion, companion, log->companions)
	{
		oids = lappend_oid(oids, companion->table.oid);
		publications = lappend(publications, companion->publication);
	}
	rows = reader_query(reader, QUERY_CATALOG,
						psprintf(plain_tables_query, oids_to_array_text(oids),
								 quote_literal_cstr(list_to_array_text(publications))));
	foreach_ptr (Companion, companion, log->companions)
	{
		int row = foreach_current_index(companion);
		SourceTable table = {.sql_name = pstrdup(companion->table.sql_name)};

		if (!rows_bool(rows, row, 0))
			continue;
		plain = lappend(plain, companion);
		if (!rows_bool(rows, row, 1))
			commands =
				lappend(commands, create_publication_sql(reader, &table, companion->publication));
	}
	run_at_source(reader, join_strings(commands, "; "));
	survey_companions(reader, plain);
	log->published_companions = plain;
}

/* After an error each makes its own publication, and reports what is wrong with that. */
void
companions_publish(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	ErrorData *error = log->companions ? catch_all_but_cancel(publish_plain_tables, log) : NULL;

	if (error != NULL && ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_CONNECTION_EXCEPTION)
		ReThrowError(error);
}

static char *
export_snapshot(Reader *reader)
{
	return rows_required(reader_query(reader, QUERY_CATALOG, "SELECT pg_export_snapshot()"), 0, 0);
}

static void
hold_snapshot(void *argument)
{
	const Attempt *attempt = argument;
	const LogAttempt *log = attempt->state;
	SharedStart *start = attempt->run->round->copy_state;

	start->holder = reader_open(pstrdup(stream_option(attempt->stream, OPT_SOURCE)), false);
	remote_reader_adopt_snapshot(start->holder, export_snapshot(log->plan->reader));
	foreach_ptr (const Companion, published, log->published_companions)
	{
		Companion *companion = palloc(sizeof(Companion));

		*companion = (Companion){published->stream_id,
								 .table = {published->table.sql_name, published->table.oid,
										   copy_text(published->table.version),
										   copy_text(published->table.publishing)}};
		start->companions = lappend(start->companions, companion);
	}
}

/* A start that none can share spares the next members from trying again.  The source may allow no
 * further connection. */
void
companions_share(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	Round *round = attempt->run->round;
	MemoryContext context;
	SharedStart *start;

	if (log->companions == NIL)
		return;
	context = MemoryContextSwitchTo(
		AllocSetContextCreate(round->memory, "incsync start", ALLOCSET_SMALL_SIZES));
	start = palloc(sizeof(SharedStart));
	*start = (SharedStart){.position = log->until, .timeline = log->snapshot_timeline};
	round->copy_state = start;
	round->copy_state_ends_at =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), KEEP_SNAPSHOT_MS);
	if (log->published_companions != NIL)
		(void) catch_all_but_cancel(hold_snapshot, attempt);
	MemoryContextSwitchTo(context);
	log->companions = log->published_companions = NIL;
}

static bool
is_as_surveyed(const LogAttempt *log, const SurveyedTable *before)
{
	SurveyedTable now = {before->sql_name};

	(void) survey_tables(log->plan->reader, list_make1(&now), true);
	return now.oid == log->plan->table->oid && same_text(now.version, before->version) &&
		   same_text(now.publishing, before->publishing);
}

/* Each asks once, so that an attempt after an error takes its own. */
static const Companion *
take_companion(SharedStart *start, int32 stream_id)
{
	foreach_ptr (Companion, companion, start ? start->companions : NIL)
		if (companion->stream_id == stream_id)
		{
			start->companions = list_delete_ptr(start->companions, companion);
			return companion;
		}
	return NULL;
}

bool
companion_adopt_snapshot(Attempt *attempt)
{
	LogAttempt *log = attempt->state;
	Round *round = attempt->run->round;
	SharedStart *start = round->copy_state;
	const Companion *companion = take_companion(start, attempt->stream->id);
	const SlotState *slot = &log->setup->slot;
	bool fits = companion != NULL && !log->is_continuous &&
				publication_is_whole(&log->setup->publication) && slot->exists && !slot->is_lost &&
				!XLogRecPtrIsInvalid(slot->confirmed) && slot->confirmed <= start->position &&
				is_as_surveyed(log, &companion->table);

	if (fits)
	{
		remote_reader_adopt_snapshot(log->plan->reader, export_snapshot(start->holder));
		log->until = start->position;
		log->snapshot_timeline = start->timeline;
	}
	if (companion != NULL && start->companions == NIL)
		round_forget_copy_state(round);
	return fits;
}
