/*
 * Foreseeing what the actions of foreign keys would make of a delete.
 *
 * The source has removed the same row, but its actions met other referring rows than ours would:
 * those of its moment, whereas a stream that has yet to run still has them as they were.  So before
 * a delete, this follows the keys from the doomed rows to all that would go or change with them,
 * and asks the source of each stream on the way about its own.  A row that the source lacks too may
 * go.  If any other would be touched, or there is no way to ask, the delete does harm.
 *
 * The walk is by breadth, and notes each row that it has met, since keys may form cycles.
 */
#include "postgres.h"

#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "common/error.h"
#include "common/settings.h"
#include "dest/table/cascade.h"
#include "run/order.h"
#include "site/site.h"
#include "source/deparse.h"

#define ROWS_PER_QUERY 1000

typedef struct Place
{
	Oid table;
	ItemPointerData tid;
	uint16 padding;
} Place;

/* A table or partition from which rows would go. */
typedef struct Doomed
{
	Oid table;
	List *keys; /* the ForeignKeys into it that reach a stream */
	List *tids; /* of the rows whose referrers are yet to be found */
} Doomed;

/* A stream that is asked about its rows. */
typedef struct AskedStream
{
	const Stream *stream;
	const StreamPlan *plan; /* NULL if it cannot be asked */
} AskedStream;

struct Cascade
{
	DestReceiver base;
	const Target *target;
	MemoryContext memory;
	List *asked; /* of AskedStream */

	/* Of one walk. */
	MemoryContext walk_memory;
	HTAB *seen;
	List *tables; /* of Doomed */
};

/* The keys of some referring rows, on their way to a source. */
typedef struct Inquiry
{
	DestReceiver base;
	const StreamPlan *plan;
	List *columns;	  /* of its key, at the source */
	List *conditions; /* under which a row there is not as the action would leave it */
	MemoryContext memory;
	List *rows; /* as SQL */
	bool has_found;
} Inquiry;

static Doomed *
doomed_table(Cascade *cascade, Oid table)
{
	Doomed *doomed;

	foreach_ptr (Doomed, known, cascade->tables)
		if (known->table == table)
			return known;

	doomed = palloc0(sizeof(Doomed));
	doomed->table = table;
	foreach_ptr (ForeignKey, key, foreign_keys_into(cascade->target, table))
		if (delete_reaches_stream(cascade->target, key))
			doomed->keys = lappend(doomed->keys, key);
	cascade->tables = lappend(cascade->tables, doomed);
	return doomed;
}

static bool
note_doomed_row(TupleTableSlot *slot, DestReceiver *self)
{
	Cascade *cascade = (Cascade *) self;
	MemoryContext context = MemoryContextSwitchTo(cascade->walk_memory);
	bool was_seen = true;
	Doomed *doomed;
	Place place;

	slot_getallattrs(slot);
	if (slot->tts_nvalid != 2 || slot->tts_isnull[1] ||
		TupleDescAttr(slot->tts_tupleDescriptor, 1)->atttypid != TIDOID)
		elog(ERROR, "a row of a destination has no place");
	place = (Place){DatumGetObjectId(slot->tts_values[0]),
					*(ItemPointer) DatumGetPointer(slot->tts_values[1])};
	doomed = doomed_table(cascade, place.table);
	if (doomed->keys != NIL)
		(void) hash_search(cascade->seen, &place, HASH_ENTER, &was_seen);
	if (!was_seen)
		doomed->tids = lappend(doomed->tids, value_to_text(slot->tts_values[1], TIDOID));

	MemoryContextSwitchTo(context);
	return true;
}

Cascade *
cascade_create(const Target *target)
{
	Cascade *cascade = palloc(sizeof(Cascade));

	*cascade = (Cascade){row_receiver(note_doomed_row), target, CurrentMemoryContext};
	cascade->walk_memory =
		AllocSetContextCreate(CurrentMemoryContext, "incsync cascade", ALLOCSET_DEFAULT_SIZES);
	return cascade;
}

DestReceiver *
cascade_begin(Cascade *cascade)
{
	HASHCTL control = {
		.keysize = sizeof(Place), .entrysize = sizeof(Place), .hcxt = cascade->walk_memory};

	MemoryContextReset(cascade->walk_memory);
	cascade->seen = hash_create("incsync doomed rows", ROWS_PER_QUERY, &control,
								HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	cascade->tables = NIL;
	return &cascade->base;
}

/* Whether a stored key can be looked for at the source. */
static bool
can_be_asked(const StreamPlan *plan)
{
	foreach_ptr (const SourceColumn, column, plan_source_key(plan))
		if (column->mask != NULL)
			return false;
	return plan_key_is_traced(plan);
}

static void
open_plan(void *argument)
{
	AskedStream *asked = argument;
	RoleSwitch caller = stream_act_as_owner(asked->stream);
	const StreamPlan *plan = plan_open(asked->stream);

	role_leave(caller);
	asked->plan = can_be_asked(plan) ? plan : NULL;
}

/* NULL if it cannot be asked.  Another role's source is not ours to use. */
static const StreamPlan *
plan_of(Cascade *cascade, const Stream *stream)
{
	const StreamPlan *own = cascade->target->base.plan;
	MemoryContext context;
	AskedStream *asked;

	if (stream->id == own->stream->id)
		return can_be_asked(own) ? own : NULL;
	foreach_ptr (const AskedStream, known, cascade->asked)
		if (known->stream->id == stream->id)
			return known->plan;

	context = MemoryContextSwitchTo(cascade->memory);
	asked = palloc0(sizeof(AskedStream));
	asked->stream = stream_reload(stream->id);
	if (has_privs_of_role(GetUserId(), stream->owner) && stream_finds_by_key(stream))
		(void) catch_all_but_cancel(open_plan, asked);
	cascade->asked = lappend(cascade->asked, asked);
	MemoryContextSwitchTo(context);
	return asked->plan;
}

static void
ask_source(Inquiry *inquiry)
{
	MemoryContext context = MemoryContextSwitchTo(inquiry->memory);
	List *conditions = list_copy(inquiry->conditions);
	RoleSwitch caller = stream_act_as_owner(inquiry->plan->stream);

	foreach_ptr (const SourceColumn, column, inquiry->columns)
		conditions = lappend(
			conditions, deparse_compare(column, "=",
										psprintf("v.column%d", foreach_current_index(column) + 1)));

	inquiry->has_found =
		reader_query(inquiry->plan->reader, QUERY_DATA,
					 psprintf("SELECT 1 FROM (VALUES %s) AS v, %s WHERE %s LIMIT 1",
							  join_strings(inquiry->rows, ", "), deparse_from(inquiry->plan->table),
							  join_conditions(conditions)))
			->nrows > 0;

	role_leave(caller);
	MemoryContextSwitchTo(context);
	MemoryContextReset(inquiry->memory);
	inquiry->rows = NIL;
}

static bool
note_referring_key(TupleTableSlot *slot, DestReceiver *self)
{
	Inquiry *inquiry = (Inquiry *) self;
	MemoryContext context = MemoryContextSwitchTo(inquiry->memory);
	List *values = NIL;

	slot_getallattrs(slot);
	foreach_ptr (const SourceColumn, column, inquiry->columns)
	{
		int place = foreach_current_index(column);

		values = lappend(
			values,
			deparse_literal(column,
							slot->tts_isnull[place]
								? NULL
								: value_to_fixed_text(
									  slot->tts_values[place],
									  TupleDescAttr(slot->tts_tupleDescriptor, place)->atttypid)));
	}
	inquiry->rows = lappend(inquiry->rows, psprintf("(%s)", join_strings(values, ", ")));
	MemoryContextSwitchTo(context);

	if (list_length(inquiry->rows) == ROWS_PER_QUERY)
		ask_source(inquiry);
	return !inquiry->has_found;
}

/* Returns how many rows there were. */
static int64
select_into(const Cascade *cascade, const char *sql, DestReceiver *receiver)
{
	return site_execute(cascade->target->server, 0, sql, receiver);
}

/* SQL for the source's rows that ON DELETE SET NULL would make differ.  It is false if the source
 * has none of those columns. */
static char *
keeps_reference(const StreamPlan *plan, const ForeignKey *key)
{
	List *tests = list_make1("false");

	foreach_ptr (const char, name, key->cleared_columns)
		if (source_column_find(plan->output, name) != NULL)
			tests = lappend(tests, plan_origin(plan, name)
									   ? deparse_null_test(plan_origin(plan, name), false)
									   : "true");
	return psprintf("(%s)", join_strings(tests, " OR "));
}

/* referrers is SQL from FROM on. */
static bool
source_has_any(const Cascade *cascade, const StreamPlan *plan, const ForeignKey *key,
			   const char *referrers)
{
	Inquiry inquiry = {row_receiver(note_referring_key), plan,
					   .memory = AllocSetContextCreate(CurrentMemoryContext, "incsync inquiry",
													   ALLOCSET_DEFAULT_SIZES)};
	List *outputs = NIL;

	foreach_ptr (const char, name, plan->stream->key_columns)
	{
		if (plan_origin(plan, name) == NULL)
			continue;
		inquiry.columns = lappend(inquiry.columns, plan_origin(plan, name));
		outputs = lappend(outputs, psprintf("r.%s", quote_identifier(name)));
	}
	if (key->on_delete == FKCONSTR_ACTION_SETNULL)
		inquiry.conditions = list_make1(keeps_reference(plan, key));

	(void) select_into(cascade, psprintf("SELECT %s %s", join_strings(outputs, ", "), referrers),
					   &inquiry.base);
	if (inquiry.rows != NIL)
		ask_source(&inquiry);
	MemoryContextDelete(inquiry.memory);
	return inquiry.has_found;
}

static bool
harms_stream(Cascade *cascade, const Stream *stream, const ForeignKey *key, const char *referrers)
{
	const char *tag = stream_option(stream, OPT_SOURCE_TAG);
	DestReceiver nowhere = row_receiver(None_Receiver->receiveSlot);
	const StreamPlan *plan;

	if (tag != NULL)
		referrers = psprintf("%s AND r." TAG_COLUMN " OPERATOR(pg_catalog.=) %s", referrers,
							 quote_literal_cstr(tag));
	if (select_into(cascade, psprintf("SELECT %s LIMIT 1", referrers), &nowhere) == 0)
		return false;

	/* Without an action the delete would fail, until that stream has removed its rows. */
	if (!action_changes_rows(key->on_delete) && stream->id != cascade->target->stream->id &&
		option_is(&stream->options, OPT_DELETES, "hard"))
		return true;

	plan = plan_of(cascade, stream);
	return plan == NULL || source_has_any(cascade, plan, key, referrers);
}

/* Takes some of the table's rows off its list, and puts those that would go with them on theirs. */
static bool
follow_keys(Cascade *cascade, Doomed *doomed)
{
	int left = Max(list_length(doomed->tids) - ROWS_PER_QUERY, 0);
	char *tids = quote_literal_cstr(list_to_array_text(list_copy_tail(doomed->tids, left)));

	doomed->tids = list_truncate(doomed->tids, left);
	foreach_ptr (const ForeignKey, key, doomed->keys)
	{
		char *referrers = psprintf(
			"FROM %s AS d, %s WHERE d.tableoid OPERATOR(pg_catalog.=) '%u'::pg_catalog.oid AND d.ctid OPERATOR(pg_catalog.=) ANY (%s::pg_catalog.tid[]) AND %s",
			readable_table_name(cascade->target, doomed->table), key->from, doomed->table, tids,
			key->match);

		if (!key->is_readable && action_changes_rows(key->on_delete))
			return true;
		if (!key->is_readable)
			continue;

		foreach_ptr (const Stream, stream, key->streams)
			if (harms_stream(cascade, stream, key, referrers))
				return true;
		if (key->on_delete == FKCONSTR_ACTION_CASCADE)
			(void) select_into(cascade, psprintf("SELECT r.tableoid, r.ctid %s", referrers),
							   &cascade->base);
	}
	return false;
}

static Doomed *
next_to_follow(const Cascade *cascade)
{
	foreach_ptr (Doomed, doomed, cascade->tables)
		if (doomed->tids != NIL)
			return doomed;
	return NULL;
}

bool
cascade_harms_rows(Cascade *cascade)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync referrers", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(scratch);
	bool harms = false;
	Doomed *doomed;

	while (!harms && (doomed = next_to_follow(cascade)) != NULL)
	{
		harms = follow_keys(cascade, doomed);
		MemoryContextReset(scratch);
	}

	MemoryContextSwitchTo(context);
	MemoryContextDelete(scratch);
	return harms;
}
