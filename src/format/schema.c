/*
 * The columns of files, and how the files are formatted.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "common/document.h"
#include "common/error.h"
#include "common/settings.h"
#include "format/respell.h"
#include "format/schema.h"
#include "source/types.h"

static const struct
{
	Oid type;
	const char *label;
} kinds[] = {
	[VALUE_BOOL] = {BOOLOID, "boolean"},
	[VALUE_INT16] = {INT2OID, "int16"},
	[VALUE_INT32] = {INT4OID, "int32"},
	[VALUE_INT64] = {INT8OID, "int64"},
	[VALUE_FLOAT] = {FLOAT4OID, "float32"},
	[VALUE_DOUBLE] = {FLOAT8OID, "double"},
	[VALUE_DATE] = {DATEOID, "date"},
	[VALUE_TIME] = {TIMEOID, "time"},
	[VALUE_TIMESTAMP] = {TIMESTAMPOID, "timestamp"},
	[VALUE_TIMESTAMPTZ] = {TIMESTAMPTZOID, "timestamptz"},
	[VALUE_UUID] = {UUIDOID, "uuid"},
	[VALUE_BYTES] = {BYTEAOID, "binary"},
	[VALUE_DECIMAL] = {TEXTOID, "decimal"},
	[VALUE_JSON] = {TEXTOID, "json"},
	[VALUE_STRING] = {TEXTOID, "string"},
};

Oid
value_kind_type(ValueKind kind)
{
	return kinds[kind].type;
}

char *
file_column_label(const FileColumn *column)
{
	return psprintf(
		"%s%s%s", kinds[column->kind].label,
		column->kind == VALUE_DECIMAL ? psprintf("(%d,%d)", column->precision, column->scale) : "",
		column->is_list ? "[]" : "");
}

/*
 * Parquet has neither a negative scale, nor one above the precision.  Past 38 digits,
 * readers round.
 */
static FileColumn
column_of_numeric(int32 typmod)
{
	int precision = (typmod - VARHDRSZ) >> 16 & 0xFFFF;
	int scale = (((typmod - VARHDRSZ) & 0x7FF) ^ 1024) - 1024;

	precision = scale < 0 ? precision - scale : Max(precision, scale);
	if (typmod < VARHDRSZ || precision > MAX_DECIMAL_DIGITS)
		return (FileColumn){VALUE_STRING};
	return (FileColumn){VALUE_DECIMAL, false, precision, Max(scale, 0)};
}

/* For a built-in type. */
static FileColumn
column_of_type(Oid type, int32 typmod)
{
	Oid element = local_element_type(type).type;
	FileColumn column = {VALUE_STRING};

	if (OidIsValid(element))
	{
		column.is_list = true;
		type = element;
	}
	for (ValueKind kind = 0; kind < VALUE_DECIMAL; kind++)
		if (kinds[kind].type == type)
			column.kind = kind;
	if (type == JSONOID || type == JSONBOID)
		column.kind = VALUE_JSON;
	if (type == NUMERICOID)
	{
		bool is_list = column.is_list;

		column = column_of_numeric(typmod);
		column.is_list = is_list;
	}
	return column;
}

static FileColumn
parquet_column_of(const SourceColumn *column)
{
	if (type_is_built_in(column->base_type))
		return column_of_type(column->base_type, column->base_typmod);
	return (FileColumn){VALUE_STRING, OidIsValid(column->element.type)};
}

/* The source prints all values but instants, which it may print in its own time zone. */
static FileColumn
csv_column_of(const SourceColumn *column)
{
	return (FileColumn){column->base_type == TIMESTAMPTZOID ? VALUE_TIMESTAMPTZ : VALUE_STRING,
						.is_number = type_is_built_in(column->base_type) &&
									 TypeCategory(column->base_type) == TYPCATEGORY_NUMERIC};
}

typedef struct TypeLookup
{
	const char *typed;
	Oid type;
	int32 typmod;
} TypeLookup;

static void
look_up_type(void *argument)
{
	TypeLookup *lookup = argument;
	int level = settings_push();

	settings_set("search_path", CATALOG_SEARCH_PATH);
	parseTypeString(lookup->typed, &lookup->type, &lookup->typmod, false);
	settings_pop(level);
}

/* Unlike a cancel, say, or a lack of memory. */
static bool
error_is_about_name(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return category == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION ||
		   category == ERRCODE_DATA_EXCEPTION || category == ERRCODE_INVALID_SCHEMA_NAME ||
		   category == ERRCODE_FEATURE_NOT_SUPPORTED;
}

/* By the name that Parquet or PostgreSQL has for it. */
static FileColumn
column_as_typed(const char *name, const char *typed)
{
	TypeLookup lookup = {typed ? trim_spaces(typed) : ""};
	FileColumn column = {VALUE_STRING};
	ErrorData *error;

	for (ValueKind kind = 0; kind < lengthof(kinds); kind++)
	{
		for (int is_list = 0; is_list <= 1; is_list++)
			if (kind != VALUE_DECIMAL &&
				pg_strcasecmp(lookup.typed, file_column_label(&(FileColumn){kind, is_list})) == 0)
				return (FileColumn){kind, is_list};
	}
	error = catch_error(look_up_type, &lookup);
	if (error == NULL)
		column = column_of_type(lookup.type, lookup.typmod);
	else if (!error_is_about_name(error))
		ReThrowError(error);
	if (column.kind == VALUE_STRING && lookup.type != TEXTOID && lookup.type != VARCHAROID &&
		lookup.type != TEXTARRAYOID)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid type for column \"%s\" in column_types: \"%s\"", name, lookup.typed),
			 errhint(
				 "Give string, boolean, int16, int32, int64, float32, double, decimal(p,s) of up to %d digits, date, time, timestamp, timestamptz, uuid, json or binary, with [] for a list.",
				 MAX_DECIMAL_DIGITS)));
	return column;
}

static Document *
column_types_of(const Options *options)
{
	const char *json = option_text(options, OPT_COLUMN_TYPES);

	return document_parse(json ? json : "{}");
}

/* A name in the option that is none of the columns', or NULL. */
char *
column_types_unmatched(const Options *options, const List *columns)
{
	foreach_ptr (char, typed, document_keys(column_types_of(options)))
		if (find_typed_name(typed, source_column_names(columns)) == NULL)
			return typed;
	return NULL;
}

/* What the option has for the column, or NULL. */
char *
column_type_given(const Options *options, const char *name)
{
	Document *types = column_types_of(options);

	foreach_ptr (const char, typed, document_keys(types))
		if (names_contain(name_spellings(typed), name))
			return document_text(types, typed);
	return NULL;
}

/* Whether Parquet has no decimal for its numbers, and the user has chosen no type. */
bool
numbers_become_strings(const Options *options, const SourceColumn *column)
{
	return (column->base_type == NUMERICOID || column->element.type == NUMERICOID) &&
		   !option_is(options, OPT_FORMAT, "csv") &&
		   parquet_column_of(column).kind == VALUE_STRING &&
		   column_type_given(options, column->name) == NULL;
}

static void
apply_as_strings(FileSchema *schema, const Options *options, int count)
{
	for (int i = 0; i < count; i++)
		if ((schema->columns[i].kind == VALUE_UUID || schema->columns[i].kind == VALUE_TIME) &&
			option_includes(options, OPT_AS_STRINGS, kinds[schema->columns[i].kind].label))
			schema->columns[i].kind = VALUE_STRING;
}

static void
apply_column_types(FileSchema *schema, const Options *options, const List *columns)
{
	Document *types = column_types_of(options);
	List *names = source_column_names(columns);

	foreach_ptr (const char, typed, document_keys(types))
	{
		const char *name = find_typed_name(typed, names);

		foreach_ptr (const char, text, names)
			if (same_text(text, name))
				schema->columns[foreach_current_index(text)] =
					column_as_typed(name, document_text(types, typed));
	}
}

static void
require_format(const Options *options, OptionId id, const char *format)
{
	if (options->values[id] != NULL && !option_is(options, OPT_FORMAT, format))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"%s\" does not apply to format %s", option_name(id),
							   option_text(options, OPT_FORMAT)),
						errhint("Leave it out, or set format to %s.", format)));
}

void
file_options_check(const Options *options)
{
	Document *types = column_types_of(options);

	require_format(options, OPT_DELIMITER, "csv");
	require_format(options, OPT_HEADER, "csv");
	require_format(options, OPT_ESCAPE_FORMULAS, "csv");
	if (!options_ask_for_iceberg(options))
	{
		require_format(options, OPT_COLUMN_TYPES, "parquet");
		require_format(options, OPT_AS_STRINGS, "parquet");
	}
	if (option_is(options, OPT_FORMAT, "csv") && option_is(options, OPT_COMPRESSION, "snappy"))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("compression snappy does not apply to format csv"),
						errhint("Use gzip, zstd or none.")));
	foreach_ptr (const char, name, document_keys(types))
		(void) column_as_typed(name, document_text(types, name));
}

static const char *const codecs[] = {
	[CODEC_NONE] = "none", [CODEC_SNAPPY] = "snappy", [CODEC_GZIP] = "gzip", [CODEC_ZSTD] = "zstd"};

Codec
codec_of_options(const Options *options)
{
	Codec codec = CODEC_NONE;

	while (codec < CODEC_ZSTD && !option_is(options, OPT_COMPRESSION, codecs[codec]))
		codec++;
	return codec;
}

static void
take_format(FileSchema *schema, const Options *options)
{
	schema->codec = codec_of_options(options);
	schema->is_csv = option_is(options, OPT_FORMAT, "csv");
	schema->extension = !schema->is_csv				  ? "parquet"
						: schema->codec == CODEC_GZIP ? "csv.gz"
						: schema->codec == CODEC_ZSTD ? "csv.zst"
													  : "csv";
	schema->delimiter = option_text(options, OPT_DELIMITER)[0];
	schema->has_header = option_bool(options, OPT_HEADER);
	schema->escapes_formulas = option_bool(options, OPT_ESCAPE_FORMULAS);
	schema->max_rows = option_int(options, OPT_FILE_MAX_ROWS);
	schema->max_bytes = option_int(options, OPT_FILE_MAX_BYTES);
	schema->form = psprintf("%s %s %c %d %d " INT64_FORMAT " " INT64_FORMAT, schema->extension,
							codecs[schema->codec], schema->delimiter, schema->has_header,
							schema->escapes_formulas, schema->max_rows, schema->max_bytes);
}

/* Describes the column of the shape, and returns its part of the form. */
static char *
add_to_shape(FileSchema *schema, int index, const char *name)
{
	const FileColumn *column = &schema->columns[index];
	Oid type = kinds[column->kind].type;

	TupleDescInitEntry(schema->shape.columns, (AttrNumber) (index + 1), name,
					   column->is_list ? get_array_type(type) : type, -1, 0);
	return psprintf("%s %s", quote_identifier(name), file_column_label(column));
}

/* Of SourceColumns and ConstantColumns.  The caller sets the shape's key. */
FileSchema *
file_schema_create(const Options *options, const List *columns, const List *constants)
{
	FileSchema *schema = palloc0(sizeof(FileSchema));
	int count = list_length(columns) + list_length(constants);
	List *form = NIL;

	take_format(schema, options);
	schema->shape = (RowShape){CreateTemplateTupleDesc(count), list_length(columns),
							   palloc0(sizeof(NullableDatum) * count)};
	schema->columns = palloc(sizeof(FileColumn) * count);
	foreach_ptr (const SourceColumn, column, columns)
		schema->columns[foreach_current_index(column)] =
			schema->is_csv ? csv_column_of(column) : parquet_column_of(column);
	apply_as_strings(schema, options, list_length(columns));
	apply_column_types(schema, options, columns);
	foreach_ptr (const SourceColumn, column, columns)
	{
		FileColumn *written = &schema->columns[foreach_current_index(column)];

		written->respelled = type_to_respell(options, column, written);
		form = lappend(form, add_to_shape(schema, list_length(form), column->name));
	}
	foreach_ptr (const ConstantColumn, constant, constants)
	{
		schema->columns[list_length(form)] = column_of_type(constant->type, -1);
		schema->shape.constants[list_length(form)] = constant->value;
		form = lappend(form, add_to_shape(schema, list_length(form), constant->name));
	}
	schema->form = psprintf("%s: %s", schema->form, join_strings(form, ", "));
	return schema;
}
