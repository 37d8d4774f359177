/*
 * A rejected row as JSON.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "common/document.h"
#include "common/list.h"
#include "run/rejected_row.h"
#include "source/mask.h"
#include "source/types.h"

#define LARGEST_VALUE_BYTES 65536

/* NULL if it is a string. */
static const char *
as_json(Oid type, const char *text)
{
	bool is_number =
		type_is_integer(type) || type == NUMERICOID || type == FLOAT4OID || type == FLOAT8OID;

	if (type == BOOLOID)
		return text[0] == 't' ? "true" : "false";
	return is_number && text[0] != '\0' && text[strspn(text, "0123456789+-.e")] == '\0' ? text
																						: NULL;
}

char *
rejected_row_json(const List *columns, const List *values)
{
	List *members = NIL;

	foreach_ptr (const SourceColumn, column, columns)
	{
		const char *text = mask_value(column, list_nth(values, foreach_current_index(column)));
		const char *json =
			text != NULL && column->mask == NULL ? as_json(column->base_type, text) : NULL;

		if (json != NULL)
			members = lappend(members, document_json_member(column->name, json));
		else if (text == NULL || strlen(text) <= LARGEST_VALUE_BYTES)
			members = lappend(members, document_text_member(column->name, text));
	}
	return document_object(members);
}
