/*
 * Checking that a stream can run.  Defining a stream raises the first problem;
 * incsync_validate lists them all.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "capture/log/define.h"
#include "capture/log/gaps.h"
#include "capture/log/needs.h"
#include "common/error.h"
#include "dest/files/export.h"
#include "dest/table/key.h"
#include "run/deletes.h"
#include "run/failure.h"
#include "run/order.h"
#include "source/deparse.h"
#include "source/types.h"
#include "stream/validate.h"
#include "transform/apply.h"

typedef enum CheckId
{
	CHECK_CONNECTION,
	CHECK_SOURCE_TABLE,
	CHECK_TRANSFORM,
	CHECK_CURSOR,
	CHECK_DESTINATION,
	CHECK_COLUMNS,
	CHECK_TYPES,
	CHECK_KEY_INDEX,
	CHECK_PRIVILEGES,
	CHECK_LOG,

	/* The source's administrator mends these, so a definition only warns of them. */
	CHECK_WAL_LEVEL,
	CHECK_REPLICATION,
	CHECK_IDENTITY,
	CHECK_PUBLICATION,
	CHECK_SLOT,
	CHECK_COUNT
} CheckId;

typedef struct Validation
{
	const Stream *stream;
	StreamPlan *plan;
	SlotRecord *record;
	LogSetup *setup;
	CheckId current;
	const char *detail; /* of the check that just passed */
} Validation;

typedef struct Check
{
	const char *name;
	char *(*run)(Validation *validation);			/* raises the problem, or says what it found */
	char *(*run_for_files)(Validation *validation); /* NULL if there is no such check */
	int needs;										/* bits of the checks that must have passed */
	char *(*of_log)(const StreamPlan *plan, const LogSetup *setup, const SlotRecord *record);
} Check;

#define NEEDS(check) (1 << (check))

Finding *
make_finding(const char *check, Verdict verdict, const char *detail)
{
	Finding *finding = palloc(sizeof(Finding));

	*finding = (Finding){check, verdict, detail};
	return finding;
}

/* As a boolean's text, or NULL. */
const char *
finding_ok(const Finding *finding)
{
	return finding->verdict == VERDICT_UNKNOWN ? NULL
		   : finding->verdict == VERDICT_OK	   ? "true"
											   : "false";
}

static char *
check_connection(Validation *validation)
{
	validation->plan = plan_connect(validation->stream);
	if (validation->plan->reader->source == NULL)
		return "reads this database";
	return psprintf("connected to %s", reader_label(validation->plan->reader));
}

static char *
check_source_table(Validation *validation)
{
	plan_describe_source(validation->plan);
	if (validation->plan->table->is_query)
		return "the query is valid";
	return psprintf("found %s", validation->plan->table->sql_name);
}

static char *
check_transform(Validation *validation)
{
	plan_analyze_transform(validation->plan);
	return psprintf("revision %d is valid", validation->stream->transform->number);
}

static char *
check_cursor(Validation *validation)
{
	const SourceColumn *column;

	plan_choose_cursor(validation->plan);
	column = validation->plan->cursor->column;
	if (!cursor_has_values(validation->plan->cursor))
		return validation->plan->cursor->kind == CURSOR_XMIN
				   ? "xmin can be read"
				   : psprintf("mode %s needs none", stream_option(validation->stream, OPT_MODE));
	return psprintf("%s is of type %s", quote_identifier(column->name), column->type_label);
}

static char *
check_destination(Validation *validation)
{
	Target *target = target_open(validation->stream, AccessShareLock);
	char *detail = psprintf("found %s", target->sql_name);

	target_close(target);
	return detail;
}

static Target *
open_matched_target(const Validation *validation)
{
	Target *target = target_open(validation->stream, AccessShareLock);

	plan_match_columns(validation->plan, target);
	return target;
}

static char *
check_columns(Validation *validation)
{
	Target *target = open_matched_target(validation);
	List *left_out = plan_uncopied_columns(validation->plan, target);
	char *detail = psprintf("%d columns match by name", target->shape.nread);

	target_check_required_columns(target);
	if (left_out != NIL)
		detail = psprintf("%s; %s lacks %s", detail, target->sql_name, join_identifiers(left_out));
	target_close(target);
	return detail;
}

static char *
check_types(Validation *validation)
{
	Target *target = open_matched_target(validation);
	List *converted = NIL;

	for (int i = 0; i < target->shape.nread; i++)
	{
		Form_pg_attribute attribute = target_attribute(target, i);
		const SourceColumn *column =
			source_column_find(validation->plan->output, NameStr(attribute->attname));
		char *label = format_type_with_typemod(attribute->atttypid, attribute->atttypmod);
		int32 typmod = attribute->atttypmod;
		Oid type = getBaseTypeAndTypmod(attribute->atttypid, &typmod);

		if (!column_can_be_assigned(column, type))
			ereport(
				ERROR,
				(errcode(ERRCODE_DATATYPE_MISMATCH),
				 errmsg("column \"%s\" is of type %s %s, but %s in %s", column->name,
						column->type_label, column->is_local ? "in the transform" : "at the source",
						label, target->sql_name),
				 errhint(
					 "Change the destination column's type, or cast the column in a query or transform.")));
		if (!column_has_base_type(column, type) || typmod != column->base_typmod)
			converted =
				lappend(converted, psprintf("%s from %s to %s", quote_identifier(column->name),
											column->type_label, label));
	}

	target_close(target);
	return converted ? psprintf("converts %s", join_strings(converted, ", ")) : "all are the same";
}

static char *
check_key_index(Validation *validation)
{
	Target *target = open_matched_target(validation);

	target_find_key_index(target);
	target_close(target);
	if (!stream_finds_by_key(validation->stream))
		return "rows are appended without a look at their key";
	return psprintf("(%s) has %s index", join_identifiers(indexed_columns(validation->stream)),
					stream_keeps_history(validation->stream) ? "an" : "a unique");
}

/* Tries the real queries, on no rows, which also shows that the columns can be sorted. */
static void
try_reading(const StreamPlan *plan, const RowShape *shape, List *order)
{
	ScanRequest request = {plan->table, plan_read_shape(plan, shape), list_make1("false"), order,
						   .max_rows = 1};
	RowFocus focus = {0};

	(void) scan_next_batch(scan_create(plan->reader, &request),
						   batch_create(request.shape, &focus));
	if (plan->transform != NULL)
		transform_check_privileges(plan->transform, shape);
}

static char *
check_privileges(Validation *validation)
{
	const StreamPlan *plan = validation->plan;
	Target *target = plan_open_target(plan, AccessShareLock);
	ScanRequest first_copy = {0};
	ScanRequest later = {0};

	(void) plan_order(plan, target, true, &first_copy);
	(void) plan_order(plan, target, false, &later);
	try_reading(plan, &target->shape, list_concat(first_copy.order, later.order));
	if (stream_removes_rows(plan->stream))
		deletes_check_possible(plan->stream, target, false);
	target_close(target);
	return "the owner can read the source and write the destination";
}

static char *
check_store(Validation *validation)
{
	Store *store = export_open_store(validation->stream);

	(void) store->list(store, "", FILE_PREFIX "0.");
	return psprintf("reached %s", location_describe(store->location, "", ""));
}

static char *
check_file_columns(Validation *validation)
{
	return export_describe_columns(export_open(validation->plan));
}

static char *
check_file_privileges(Validation *validation)
{
	const StreamPlan *plan = validation->plan;

	try_reading(plan, &export_open(plan)->schema->shape, cursor_columns(plan->cursor));
	return "the owner can read the source";
}

static char *
check_log(Validation *validation)
{
	validation->record = log_record_of(validation->stream);
	validation->setup = log_look_at_source(validation->plan, validation->record);
	log_require_fitting_source(validation->plan, validation->setup);
	return psprintf("changes of %s are logged", validation->plan->table->sql_name);
}

/* A stream that is being changed may be about to take its slot over, or to start again. */
static char *
check_slot(Validation *validation)
{
	const SlotRecord *record = validation->record;
	const char *gap = XLogRecPtrIsInvalid(record->position)
						  ? NULL
						  : log_find_gap(validation->plan, validation->setup, record);

	if (!validation->stream->options.given[OPT_SLOT] &&
		(gap != NULL || record->source_database != NULL || !record->made_slot))
		log_require_home(validation->stream, record);
	if (gap != NULL)
		log_report_gap(validation->stream, gap);
	return log_check_slot(validation->plan, validation->setup, record);
}

static char *check_need(Validation *validation);

static const Check checks[CHECK_COUNT] = {
	[CHECK_CONNECTION] = {"connection", check_connection, check_connection, 0},
	[CHECK_SOURCE_TABLE] = {"source_table", check_source_table, check_source_table,
							NEEDS(CHECK_CONNECTION)},
	[CHECK_TRANSFORM] = {"transform", check_transform, check_transform, NEEDS(CHECK_SOURCE_TABLE)},
	[CHECK_CURSOR] = {"cursor", check_cursor, check_cursor, NEEDS(CHECK_SOURCE_TABLE)},
	[CHECK_DESTINATION] = {"destination", check_destination, check_store, 0},
	[CHECK_COLUMNS] = {"columns", check_columns, check_file_columns,
					   NEEDS(CHECK_SOURCE_TABLE) | NEEDS(CHECK_TRANSFORM) |
						   NEEDS(CHECK_DESTINATION)},
	[CHECK_TYPES] = {"types", check_types, NULL, NEEDS(CHECK_COLUMNS)},
	[CHECK_KEY_INDEX] = {"key_index", check_key_index, NULL, NEEDS(CHECK_COLUMNS)},
	[CHECK_PRIVILEGES] = {"privileges", check_privileges, check_file_privileges,
						  NEEDS(CHECK_CURSOR) | NEEDS(CHECK_COLUMNS) | NEEDS(CHECK_KEY_INDEX)},
	[CHECK_LOG] = {"log", check_log, check_log, NEEDS(CHECK_CURSOR) | NEEDS(CHECK_TRANSFORM)},
	[CHECK_WAL_LEVEL] = {"wal_level", check_need, check_need, NEEDS(CHECK_LOG),
						 log_check_wal_level},
	[CHECK_REPLICATION] = {"replication_privilege", check_need, check_need, NEEDS(CHECK_LOG),
						   log_check_privileges},
	[CHECK_IDENTITY] = {"replica_identity", check_need, check_need, NEEDS(CHECK_LOG),
						log_check_identity},
	[CHECK_PUBLICATION] = {"publication", check_need, check_need, NEEDS(CHECK_LOG),
						   log_check_publication},
	[CHECK_SLOT] = {"slot", check_slot, check_slot, NEEDS(CHECK_LOG)},
};

static char *
check_need(Validation *validation)
{
	return checks[validation->current].of_log(validation->plan, validation->setup,
											  validation->record);
}

static bool
check_applies(const Stream *stream, CheckId id)
{
	if (id >= CHECK_LOG)
		return stream_follows_log(stream);
	return id == CHECK_TRANSFORM ? stream->transform != NULL
								 : !stream_writes_files(stream) || checks[id].run_for_files != NULL;
}

static void
run_current_check(void *argument)
{
	Validation *validation = argument;

	const Check *check = &checks[validation->current];

	validation->detail =
		(stream_writes_files(validation->stream) ? check->run_for_files : check->run)(validation);
}

static ErrorData *
attempt_check(Validation *validation, CheckId id)
{
	RowFocus no_row = {0};
	ErrorData *error;

	validation->current = id;
	error = catch_error(run_current_check, validation);
	if (error != NULL)
		failure_explain(error, validation->stream, &no_row);
	return error;
}

/* One Finding for each check. */
List *
validate_stream(const Stream *stream)
{
	Validation validation = {stream};
	List *findings = NIL;
	int passed = 0;

	for (CheckId id = 0; id < CHECK_COUNT; id++)
	{
		Finding *finding =
			make_finding(checks[id].name, VERDICT_UNKNOWN, "not checked until the above is fixed");
		ErrorData *error;

		if (!check_applies(stream, id))
		{
			passed |= NEEDS(id);
			continue;
		}
		findings = lappend(findings, finding);
		if ((passed & checks[id].needs) != checks[id].needs)
			continue;

		error = attempt_check(&validation, id);
		if (error != NULL && error_is_cancel(error))
			ReThrowError(error);

		finding->verdict = error ? VERDICT_PROBLEM : VERDICT_OK;
		finding->detail = error ? error_summary(error) : validation.detail;
		if (error == NULL)
			passed |= NEEDS(id);
	}

	if (validation.plan != NULL)
		plan_close(validation.plan);
	return findings;
}

/* For a plan that has described its source and its transform. */
void
require_valid_plan(StreamPlan *plan)
{
	Validation validation = {plan->stream, plan};

	for (CheckId id = CHECK_CURSOR; id < CHECK_COUNT; id++)
	{
		ErrorData *error = check_applies(plan->stream, id) ? attempt_check(&validation, id) : NULL;

		if (error != NULL && (id < CHECK_WAL_LEVEL || error_is_cancel(error)))
			ReThrowError(error);
		if (error != NULL)
			ereport(WARNING, (errcode(error->sqlerrcode),
							  errmsg("stream \"%s\" cannot run yet: %s", stream_name(plan->stream),
									 error->message),
							  error->detail ? errdetail_internal("%s", error->detail) : 0,
							  error->hint ? errhint("%s", error->hint) : 0));
	}
}
