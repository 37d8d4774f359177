/*
 * Reading the arguments of SQL functions, and returning rows from them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "api/arguments.h"
#include "common/query.h"
#include "common/role.h"
#include "common/settings.h"

void
begin_reading_call(void)
{
	require_incsync_user(GetUserId());
}

void
begin_writing_call(const char *function)
{
	begin_reading_call();
	if (RecoveryInProgress())
		ereport(ERROR, (errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
						errmsg("cannot execute %s on a standby", function),
						errhint("Call it on the primary.")));
	if (XactReadOnly)
		ereport(ERROR, (errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
						errmsg("cannot execute %s in a read-only transaction", function),
						errhint("Call it in a transaction that is READ WRITE.")));
}

char *
required_text(FunctionCallInfo fcinfo, int argument, const char *name)
{
	if (PG_ARGISNULL(argument))
		ereport(ERROR,
				(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				 errmsg("argument \"%s\" must not be NULL", name), errhint("Give it a value.")));
	return optional_text(fcinfo, argument);
}

char *
optional_text(FunctionCallInfo fcinfo, int argument)
{
	return PG_ARGISNULL(argument) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(argument));
}

/* An argument of any type, as text that this session reads back to the same value. */
char *
optional_value_as_text(FunctionCallInfo fcinfo, int argument)
{
	int level;
	char *text;

	if (PG_ARGISNULL(argument))
		return NULL;

	level = settings_push();
	settings_set("DateStyle", "ISO");
	settings_set("extra_float_digits", "3");
	text = value_to_text(PG_GETARG_DATUM(argument), get_fn_expr_argtype(fcinfo->flinfo, argument));
	settings_pop(level);
	return text;
}

char *
options_json(FunctionCallInfo fcinfo, int argument)
{
	return PG_ARGISNULL(argument) ? "{}" : value_to_text(PG_GETARG_DATUM(argument), JSONBOID);
}

bool
optional_flag(FunctionCallInfo fcinfo, int argument)
{
	return !PG_ARGISNULL(argument) && PG_GETARG_BOOL(argument);
}

/* The members of a group, or else the stream itself. */
List *
streams_meant_by(const Stream *stream)
{
	return stream->is_group ? streams_of_group(stream) : list_make1(unconstify(Stream *, stream));
}

/* Add a row to the result that InitMaterializedSRF set up. */
void
return_text_row(FunctionCallInfo fcinfo, const char *const *texts)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	int ncolumns = result->setDesc->natts;
	Datum *values = palloc0(sizeof(Datum) * ncolumns);
	bool *nulls = palloc(sizeof(bool) * ncolumns);

	for (int i = 0; i < ncolumns; i++)
	{
		nulls[i] = texts[i] == NULL;
		if (!nulls[i])
			values[i] = value_from_text(texts[i], TupleDescAttr(result->setDesc, i)->atttypid);
	}
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

Revision *
required_revision(const char *stream, int32 number)
{
	Revision *revision = revision_load(stream, number);

	if (revision == NULL && number == NEWEST_REVISION)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("stream \"%s\" has no transform", stream),
						errhint("Save one with incsync_draft_transform.")));
	if (revision == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("the transform of stream \"%s\" has no revision %d", stream, number),
						errhint("The table incsync.transforms lists its revisions.")));
	return revision;
}
