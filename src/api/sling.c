/*
 * The SQL function that imports a Sling replication file.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "api/arguments.h"
#include "api/entry.h"
#include "api/sling/translate.h"
#include "catalog/schedules.h"
#include "common/document.h"
#include "common/error.h"
#include "common/query.h"
#include "schedule/edit.h"
#include "stream/define.h"

typedef struct Import
{
	FunctionCallInfo fcinfo;
	const Replication *replication;
	const KeyIndex *keys;
	bool is_dry_run;
	const char *prefix;
	List *notes;	 /* on the whole file */
	NameMap *names;	 /* of the streams so far */
	const char *key; /* of the current one */
} Import;

static const OptionId arguments[] = {OPT_SOURCE,		OPT_SOURCE_TABLE, OPT_DESTINATION,
									 OPT_CURSOR_COLUMN, OPT_UPSERT_KEY,	  OPT_MODE,
									 OPT_QUERY,			OPT_SCHEDULE};

static char *
create_statement(const Translation *translation)
{
	List *parts = list_make1(quote_literal_cstr(translation->name));
	char *options = options_to_json(&translation->options, SCOPE_STREAM);

	for (int i = 0; i < lengthof(arguments); i++)
		if (translation->options.values[arguments[i]] != NULL)
			parts = lappend(
				parts, psprintf("%s => %s", option_name(arguments[i]),
								quote_literal_cstr(translation->options.values[arguments[i]])));
	if (strcmp(options, "{}") != 0)
		parts = lappend(parts, psprintf("options => %s", quote_literal_cstr(options)));
	return psprintf("SELECT incsync_create_stream(%s);", join_strings(parts, ", "));
}

/* What has no value on either side is left out. */
static char *
changes_to(const Stream *stream, const Options *options)
{
	List *members = NIL;

	for (OptionId id = 0; id < OPTION_COUNT; id++)
		if (options->given[id] &&
			(options->values[id] != NULL || stream->options.values[id] != NULL))
			members = lappend(members, document_text_member(option_name(id), options->values[id]));
	return document_object(members);
}

/* Returns the equivalent SQL, or NULL if there is nothing to do. */
static char *
apply(const Import *import, Translation *translation)
{
	const char *name = translation->name;
	const Stream *stream = stream_find(name) == NULL ? NULL
						   : import->is_dry_run		 ? stream_get(name)
													 : stream_get_locked(name);

	if (translation->is_disabled)
	{
		if (stream != NULL && !import->is_dry_run)
			pause_streams(name, true);
		return stream ? psprintf("SELECT incsync_pause(%s);", quote_literal_cstr(name)) : NULL;
	}
	if (stream != NULL)
	{
		char *changes = changes_to(stream, &translation->options);

		if (stream_health(stream->id)->is_paused)
			translation->notes =
				lappend(translation->notes, "it stays paused until incsync_resume");
		if (!import->is_dry_run)
		{
			Options given = {0};

			options_apply(&given, changes, SCOPE_STREAM);
			(void) redefine_stream(stream, &given);
		}
		return psprintf("SELECT incsync_alter_stream(%s, %s);", quote_literal_cstr(name),
						quote_literal_cstr(changes));
	}

	options_set(&translation->options, OPT_NAME, name);
	if (!import->is_dry_run)
		define_stream(&translation->options);
	return create_statement(translation);
}

/* The usual hint for a missing key names an argument that the file does not have. */
static char *
apply_with_hints_for_file(const Import *import, Translation *translation)
{
	MemoryContext context = CurrentMemoryContext;
	char *sql;

	PG_TRY();
	{
		sql = apply(import, translation);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		if (error_is(error, ERROR_MISSING_KEY))
			error->hint =
				"In the file, name the columns that identify a row, as in primary_key: [id]. If none do, number the rows in sql with row_number(), and name that column.";
		ReThrowError(error);
	}
	PG_END_TRY();
	return sql;
}

static int
level_of_note(const char *note)
{
	return strstr(note, "not supported") ? WARNING : NOTICE;
}

static void
name_entry(void *argument)
{
	errcontext("stream \"%s\" of the replication file", ((const Import *) argument)->key);
}

static void
import_stream(Import *import, int index)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync import", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(scratch);
	ErrorContextCallback callback = {error_context_stack, name_entry, import};
	Translation *translation;
	char *sql;

	import->key = list_nth(import->replication->streams->keys, index);
	error_context_stack = &callback;
	translation = translate_stream(import->replication, import->keys, index, import->prefix);
	if (name_map_find(import->names, translation->name) != NULL)
		ereport(ERROR, (errcode(ERRCODE_DUPLICATE_OBJECT),
						errmsg("two streams of the file would be named \"%s\"", translation->name),
						errhint("Import one of them by itself, with a prefix.")));
	sql = apply_with_hints_for_file(import, translation);
	error_context_stack = callback.previous;

	foreach_ptr (char, note, translation->notes)
		ereport(level_of_note(note), (errmsg("stream \"%s\": %s", translation->name, note)));
	return_text_row(
		import->fcinfo,
		(const char *[]){translation->name, sql,
						 list_to_array_text(list_concat(translation->notes, import->notes))});
	MemoryContextSwitchTo(context);
	(void) name_map_add(&import->names, pstrdup(translation->name), import);
	MemoryContextDelete(scratch);
}

/* Wildcards go first, since one may have to give up a table to a stream of its own. */
SQL_FUNCTION(incsync_import_sling)
{
	Import import = {fcinfo, .is_dry_run = optional_flag(fcinfo, 1),
					 .prefix = PG_ARGISNULL(2) ? "" : optional_text(fcinfo, 2)};

	if (import.is_dry_run)
		begin_reading_call();
	else
		begin_writing_call("incsync_import_sling");
	InitMaterializedSRF(fcinfo, 0);
	import.replication = replication_read(required_text(fcinfo, 0, "yaml"));
	import.keys = key_index_create(import.replication);
	import.notes = replication_notes(import.replication);
	foreach_ptr (char, note, import.notes)
		ereport(level_of_note(note), (errmsg_internal("%s", note)));

	for (int wildcards = 1; wildcards >= 0; wildcards--)
		foreach_ptr (const char, typed, import.replication->streams->keys)
			if (is_table_pattern(typed) == wildcards)
				import_stream(&import, foreach_current_index(typed));
	return (Datum) 0;
}
