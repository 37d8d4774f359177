/*
 * Reading a cursor range again, beside the passes.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "capture/cursor/backfill.h"
#include "capture/cursor/ledger.h"
#include "common/document.h"
#include "common/settings.h"
#include "run/order.h"
#include "run/quarantine.h"
#include "run/warning.h"
#include "source/deparse.h"
#include "source/xids.h"

#define RETRY_MEMBER "retry_as_of"
#define REPAIR_MEMBER "repair_as_of"

/* The caller's settings that give a typed value its meaning. */
static const char *const reading_settings[] = {"TimeZone", "DateStyle"};

static void
require_cursor_column(const Stream *stream)
{
	const char *cursor = stream_option(stream, OPT_CURSOR_COLUMN);

	if (stream->is_group)
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("stream \"%s\" is a group, whose members have cursors of their own",
							   stream_name(stream)),
						errhint("Backfill each member: incsync.status lists them.")));
	if (!destination_of(stream)->compares_rows && stream_keeping(stream) != KEEP_PARTITIONS)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("stream \"%s\" only adds files, so a backfill would write its rows twice",
						stream_name(stream)),
				 errhint("To do that all the same, call incsync_reset with a value.")));
	if (cursor == NULL || names_xmin(cursor) || !capture_of(stream)->follows_cursor)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("stream \"%s\" has no cursor column to backfill a range of",
							   stream_name(stream)),
						errhint("To read all rows again, call incsync_reset and run it.")));
}

/* As JSON, for the process that does the run.  from and to are as typed, and may be NULL. */
char *
backfill_request(const Stream *stream, const char *from, const char *to)
{
	List *members = list_make2(document_text_member("from", from), document_text_member("to", to));

	require_cursor_column(stream);
	for (int i = 0; i < lengthof(reading_settings); i++)
		members = lappend(members,
						  document_text_member(reading_settings[i],
											   GetConfigOption(reading_settings[i], false, false)));
	return document_object(members);
}

static char *
read_bound(const Cursor *cursor, Document *request, const char *name)
{
	const char *typed = document_text(request, name);
	int level = settings_push();
	char *value;

	for (int i = 0; i < lengthof(reading_settings); i++)
		settings_set(reading_settings[i], document_text(request, reading_settings[i]));
	value = typed ? cursor_parse_value(cursor, typed, strcmp(name, "to") == 0) : NULL;
	settings_pop(level);
	return value;
}

/* A row must not replace a newer one with its key, which lies above the range. */
static void
bound_above(const StreamPlan *plan, Pass *pass, List **warnings)
{
	const SourceColumn *column = plan->cursor->column;
	char *to = deparse_literal(column, pass->to);
	bool may_share_keys = stream_finds_by_key(plan->stream) && !plan_key_is_unique(plan);

	if (may_share_keys && !plan_key_is_traced(plan))
	{
		*warnings = list_make1(make_routine_warning(
			"the transform computes the key, so the backfill also reads the newer rows, which may share one"));
		pass->to = NULL;
		return;
	}
	pass->conditions = lappend(pass->conditions, deparse_compare(column, "<", to));
	if (may_share_keys)
		pass->conditions = lappend(pass->conditions,
								   plan_no_namesake_meets(plan, deparse_compare(column, ">=", to)));
}

static char *
request_as_of_now(const Stream *stream, const char *member)
{
	const char *snapshot = "";

	if (capture_of(stream)->delivers_events)
	{
		RoleSwitch caller = stream_act_as_owner(stream);
		StreamPlan *plan = plan_connect(stream);

		snapshot = rows_required(
			reader_query(plan->reader, QUERY_CATALOG, "SELECT pg_current_snapshot()"), 0, 0);
		plan_close(plan);
		role_leave(caller);
	}
	return document_object(list_make1(document_text_member(member, snapshot)));
}

char *
retry_request(const Stream *stream)
{
	return request_as_of_now(stream, RETRY_MEMBER);
}

/* The same for all rows. */
char *
repair_request(const Stream *stream)
{
	return request_as_of_now(stream, REPAIR_MEMBER);
}

/*
 * A row that was written after the snapshot is left to the log, which may still have older versions
 * of it to bring.  Where the transform computes the key, a newer row may have that of a rejected
 * one, and must come after it.  Without a cursor column, any row may be the newer.
 */
static List *
rows_to_retry(const StreamPlan *plan, const char *snapshot, bool wants_all)
{
	char *rejected = rejected_rows_condition(plan);
	bool computes_key = stream_finds_by_key(plan->stream) && !plan_key_is_traced(plan);
	const SourceColumn *cursor = plan->cursor->column;
	List *conditions = NIL;
	XidSnapshot xids = {0};

	if (snapshot[0] != '\0' && plan->table->shows_xmin)
	{
		xids_parse(&xids, snapshot);
		conditions = list_make1(psprintf("NOT %s", xids_written_after(plan->reader, &xids)));
	}
	if (wants_all || rejected_rows_are_untraceable(plan) ||
		(rejected != NULL && computes_key && !cursor_has_values(plan->cursor)))
		return conditions;
	if (rejected == NULL || !computes_key)
		return lappend(conditions, rejected ? rejected : "false");
	return list_make1(psprintf(
		"(%s OR %s)", rejected,
		deparse_compare(cursor, ">=",
						psprintf("(SELECT %1$s FROM %2$s WHERE %3$s ORDER BY 1 LIMIT 1)",
								 deparse_value(cursor), deparse_from(plan->table), rejected))));
}

/* One that is never saved. */
Pass *
backfill_pass(const StreamPlan *plan, const char *request, List **warnings)
{
	const Cursor *cursor = plan->cursor;
	Pass *pass = palloc0(sizeof(Pass));
	Document *members = document_parse(strcmp(request, BACKFILL_ALL_ROWS) == 0 ? "{}" : request);
	bool is_repair = !document_is_null(members, REPAIR_MEMBER);
	const char *snapshot = document_text(members, is_repair ? REPAIR_MEMBER : RETRY_MEMBER);

	pass->reads_all = strcmp(request, BACKFILL_ALL_ROWS) == 0 || snapshot != NULL;
	pass->conditions = snapshot ? rows_to_retry(plan, snapshot, is_repair) : NIL;
	if (pass->reads_all)
		return pass;

	require_cursor_column(plan->stream);
	if (stream_keeping(plan->stream) == KEEP_ROWS && !stored_rows_show_cursor(plan))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "stream \"%s\" has no key and does not store its cursor, so it cannot tell which rows of a range it has",
				 stream_name(plan->stream)),
			 errhint("To add all that are missing, call incsync_verify with repair.")));

	pass->from = read_bound(cursor, members, "from");
	pass->to = read_bound(cursor, members, "to");
	if (pass->from != NULL && pass->to != NULL &&
		cursor_value_is_above(cursor, pass->from, pass->to))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("from_value %s is above to_value %s", pass->from, pass->to),
						errhint("Give the lower one first.")));

	pass->lowest = pass->from ? deparse_literal(cursor->column, pass->from) : NULL;
	pass->conditions = cursor_range_conditions(cursor, pass->from, NULL);
	if (pass->to != NULL)
		bound_above(plan, pass, warnings);
	return pass;
}
