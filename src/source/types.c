/*
 * How a source's types and collations correspond to those of this database.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "common/string.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "common/settings.h"
#include "source/types.h"

/* These OIDs are the same in every database of every version that has the type. */
bool
type_is_built_in(Oid type)
{
	return type < FirstGenbkiObjectId && SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(type));
}

TableName
local_type_name(Oid type)
{
	HeapTuple tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));
	Form_pg_type form;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);
	form = (Form_pg_type) GETSTRUCT(tuple);
	return (TableName){get_namespace_name(form->typnamespace), NameStr(form->typname)};
}

/* An int2vector has elements too, but does not print as an array. */
ElementType
local_element_type(Oid type)
{
	Oid array = getBaseType(type);
	Oid element = get_element_type(array);
	ElementType result = {InvalidOid};
	int16 length;
	bool by_value;
	char alignment;
	Oid io_param;
	Oid function;

	if (!OidIsValid(element) || get_array_type(element) != array)
		return result;
	result.type = getBaseType(element);
	get_type_io_data(element, IOFunc_input, &length, &by_value, &alignment, &result.delimiter,
					 &io_param, &function);
	return result;
}

bool
type_is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

static Oid
element_or_self(Oid type)
{
	Oid element = get_element_type(type);

	return OidIsValid(element) ? element : type;
}

/* Built-in types whose values refer to the objects of one database, or cannot be input. */
static bool
is_bound_to_database(Oid type)
{
	Oid element = element_or_self(type);
	char category;
	bool preferred;

	get_type_category_preferred(element, &category, &preferred);
	if (category == TYPCATEGORY_PSEUDOTYPE || category == TYPCATEGORY_COMPOSITE)
		return true;

	switch (element)
	{
		case ACLITEMOID:
		case PG_NODE_TREEOID:
		case PG_NDISTINCTOID:
		case PG_DEPENDENCIESOID:
		case PG_MCV_LISTOID:
		case GTSVECTOROID:
		case REGCLASSOID:
		case REGCOLLATIONOID:
		case REGCONFIGOID:
		case REGDICTIONARYOID:
		case REGNAMESPACEOID:
		case REGOPEROID:
		case REGOPERATOROID:
		case REGPROCOID:
		case REGPROCEDUREOID:
		case REGROLEOID:
		case REGTYPEOID:
			return true;
		default:
			return false;
	}
}

/* Binary xml names an encoding, and receiving it goes by that name. */
bool
type_has_portable_binary(Oid type)
{
	return type_is_built_in(type) && !is_bound_to_database(type) &&
		   element_or_self(type) != XMLOID && type != INT2VECTOROID && type != OIDVECTOROID;
}

static Oid
find_type(const char *schema, const char *name)
{
	return GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
						   ObjectIdGetDatum(get_namespace_oid(schema, true)));
}

/* Whether the column's base type is the same as a local one, or its namesake. */
bool
column_has_base_type(const SourceColumn *column, Oid type)
{
	return find_type(column->base_type_name.schema, column->base_type_name.table) == type;
}

static LocalType
substitute(Oid type, int32 typmod)
{
	return (LocalType){type, typmod, true};
}

static LocalType
array_of(LocalType element)
{
	Oid array = get_array_type(element.type);

	return OidIsValid(array) ? substitute(array, element.typmod) : substitute(TEXTARRAYOID, -1);
}

typedef struct Mapping
{
	Reader *source;
	Reader *server; /* NULL for this database */
	bool may_be_constrained;
} Mapping;

/* Its type is InvalidOid if there is none of that kind. */
static LocalType
find_namesake(const Mapping *mapping, const TableName *name, const char *kind, int32 typmod)
{
	Oid type = mapping->server ? InvalidOid : find_type(name->schema, name->table);
	const TextRows *rows;

	if (mapping->server == NULL)
		return (LocalType){get_typtype(type) == kind[0] ? type : InvalidOid, typmod};
	rows = reader_query(
		mapping->server, QUERY_CATALOG,
		psprintf(
			"SELECT format_type(t.oid, %d) FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE nspname = %s AND typname = %s AND typtype = %s"
			" AND (%s OR NOT (typnotnull OR EXISTS (SELECT FROM pg_constraint WHERE contypid = t.oid)))",
			typmod, quote_literal_cstr(name->schema), quote_literal_cstr(name->table),
			quote_literal_cstr(kind), mapping->may_be_constrained ? "true" : "false"));
	return rows->nrows > 0 ? (LocalType){TEXTOID, -1, false, rows_required(rows, 0, 0)}
						   : (LocalType){InvalidOid};
}

static LocalType
map_type(const Mapping *mapping, Oid type, int32 typmod)
{
	TextRows *rows;
	LocalType namesake;

	check_stack_depth();
	if (type_is_built_in(type))
		return is_bound_to_database(type) ? substitute(TEXTOID, -1) : (LocalType){type, typmod};

	rows = reader_query(mapping->source, QUERY_CATALOG,
						psprintf("SELECT n.nspname, t.typname, t.typtype, t.typbasetype,"
								 " t.typtypmod, (SELECT e.oid FROM pg_type e"
								 "  WHERE e.oid = t.typelem AND e.typarray = t.oid)"
								 " FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace"
								 " WHERE t.oid = %u",
								 type));

	if (rows_text(rows, 0, 5) != NULL)
	{
		LocalType element = map_type(mapping, (Oid) rows_int(rows, 0, 5), typmod);
		LocalType array = array_of(element);

		array.is_substitute = element.is_substitute;
		if (element.remote_name != NULL)
			array = (LocalType){TEXTOID, -1, element.is_substitute,
								psprintf("%s[]", element.remote_name)};
		return array;
	}

	namesake =
		find_namesake(mapping, &(TableName){rows_required(rows, 0, 0), rows_required(rows, 0, 1)},
					  rows_required(rows, 0, 2), typmod);
	if (OidIsValid(namesake.type))
		return namesake;

	if (rows_required(rows, 0, 2)[0] == TYPTYPE_DOMAIN)
	{
		LocalType base =
			map_type(mapping, (Oid) rows_int(rows, 0, 3), (int32) rows_int(rows, 0, 4));

		base.is_substitute = true;
		return base;
	}
	return substitute(TEXTOID, -1);
}

/* The type for a column's copy: its own if that exists here, else a domain's base, else text. */
LocalType
local_type_of(Reader *reader, const SourceColumn *column)
{
	if (reader->source == NULL || column->is_local)
		return (LocalType){column->type, column->typmod};
	return map_type(&(Mapping){reader}, column->type, column->typmod);
}

/* The same for a copy on the server that the second reader reads. */
LocalType
type_at_server(Reader *reader, const SourceColumn *column, Reader *server, bool may_be_constrained)
{
	return map_type(&(Mapping){column->is_local ? reader_open(NULL, false) : reader, server,
							   may_be_constrained},
					column->type, column->typmod);
}

/* The namesake of the column's collation, or InvalidOid. */
Oid
local_collation_of(const SourceColumn *column)
{
	const int encodings[] = {GetDatabaseEncoding(), -1};
	Oid collation = InvalidOid;

	if (column->collation.table == NULL)
		return InvalidOid;

	for (int i = 0; i < lengthof(encodings) && !OidIsValid(collation); i++)
		collation =
			GetSysCacheOid3(COLLNAMEENCNSP, Anum_pg_collation_oid,
							CStringGetDatum(column->collation.table), Int32GetDatum(encodings[i]),
							ObjectIdGetDatum(get_namespace_oid(column->collation.schema, true)));
	return collation;
}

/* Describes a value that is computed here. */
SourceColumn *
make_local_column(const char *name, Oid type, int32 typmod, Oid collation)
{
	SourceColumn *column = palloc(sizeof(SourceColumn));
	int level = settings_push();

	settings_set("search_path", CATALOG_SEARCH_PATH);
	*column = (SourceColumn){.name = pstrdup(name),
							 .type = type,
							 .typmod = typmod,
							 .type_label = format_type_with_typemod(type, typmod),
							 .base_typmod = typmod,
							 .is_local = true};
	settings_pop(level);
	column->base_type = getBaseTypeAndTypmod(type, &column->base_typmod);
	column->base_type_name = local_type_name(column->base_type);
	column->element = local_element_type(type);
	if (OidIsValid(collation))
		column->collation = collation_name(collation);
	return column;
}

/* As INSERT would judge it.  A type that is not built in can only be tried, through text. */
bool
column_can_be_assigned(const SourceColumn *column, Oid type)
{
	Oid source_type = column->base_type;

	if (!type_is_built_in(type) || TypeCategory(type) == TYPCATEGORY_STRING)
		return true;
	if (!type_is_built_in(source_type) && !column->is_local)
		return TypeCategory(type) == TYPCATEGORY_ARRAY;
	return can_coerce_type(1, &source_type, &type, COERCION_ASSIGNMENT);
}

static char *
without_trailing(const char *text, char padding)
{
	size_t length = strlen(text);

	while (length > 0 && text[length - 1] == padding)
		length--;
	return pnstrdup(text, length);
}

/* A view prints an instant in its own time zone. */
char *
column_canonical_text(const SourceColumn *column, char *printed)
{
	if (column->base_type == NUMERICOID && strchr(printed, '.') != NULL)
		return without_trailing(without_trailing(printed, '0'), '.');
	if ((column->base_type == FLOAT4OID || column->base_type == FLOAT8OID) &&
		strchr(printed, 'e') != NULL)
		return value_to_text(value_from_text(printed, NUMERICOID), NUMERICOID);

	/* The casts of these two to text are not what they print. */
	if (column->base_type == INETOID &&
		pg_str_endswith(printed, strchr(printed, ':') ? "/128" : "/32"))
		return pnstrdup(printed, strcspn(printed, "/"));
	if (column->base_type == BOOLOID)
		return pnstrdup(printed, 1);
	if (column->base_type == BPCHAROID)
		return without_trailing(printed, ' ');
	if (column->base_type == TIMESTAMPTZOID && !pg_str_endswith(printed, "+00"))
		return value_to_fixed_text(value_from_text(printed, TIMESTAMPTZOID), TIMESTAMPTZOID);
	if (column->base_type >= FirstNormalObjectId &&
		same_text(column->base_type_name.table, "citext"))
		return str_tolower(printed, strlen(printed), DEFAULT_COLLATION_OID);
	return printed;
}
