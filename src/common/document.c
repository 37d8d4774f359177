/*
 * Small JSON documents whose leaves are all text, for saved state.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"
#include "utils/json.h"
#include "utils/jsonb.h"

#include "common/document.h"
#include "common/names.h"
#include "common/query.h"

static char *
text_to_json(const char *text)
{
	StringInfoData json;

	if (text == NULL)
		return "null";
	initStringInfo(&json);
	escape_json(&json, text);
	return json.data;
}

char *
document_json_member(const char *key, const char *json)
{
	return psprintf("%s: %s", text_to_json(key), json);
}

char *
document_text_member(const char *key, const char *text)
{
	return document_json_member(key, text_to_json(text));
}

char *
document_objects_member(const char *key, const List *objects)
{
	return psprintf("%s: [%s]", text_to_json(key), join_strings(objects, ", "));
}

char *
document_texts_member(const char *key, const List *texts)
{
	List *elements = NIL;

	foreach_ptr (const char, text, texts)
		elements = lappend(elements, text_to_json(text));
	return document_objects_member(key, elements);
}

char *
document_object(const List *members)
{
	return psprintf("{%s}", join_strings(members, ", "));
}

Document *
document_parse(const char *json)
{
	return &DatumGetJsonbP(value_from_text(json, JSONBOID))->root;
}

static JsonbValue *
find_member(Document *object, const char *key)
{
	if (!JsonContainerIsObject(object))
		return NULL;
	return getKeyJsonValueFromContainer(object, key, (int) strlen(key), NULL);
}

static char *
text_of(const JsonbValue *value)
{
	if (value == NULL || value->type != jbvString)
		return NULL;
	return pnstrdup(value->val.string.val, value->val.string.len);
}

char *
document_text(Document *object, const char *key)
{
	return text_of(find_member(object, key));
}

bool
document_is_null(Document *object, const char *key)
{
	const JsonbValue *value = find_member(object, key);

	return value == NULL || value->type == jbvNull;
}

List *
document_keys(Document *object)
{
	JsonbIterator *iterator = JsonbIteratorInit(object);
	JsonbIteratorToken token;
	JsonbValue value;
	List *keys = NIL;

	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
		if (token == WJB_KEY)
			keys = lappend(keys, text_of(&value));
	return keys;
}

uint64
document_number(Document *object, const char *key)
{
	const char *text = document_text(object, key);

	return text ? strtou64(text, NULL, 10) : 0;
}

static List *
find_elements(Document *object, const char *key)
{
	const JsonbValue *array = find_member(object, key);
	List *elements = NIL;

	if (array == NULL || array->type != jbvBinary || !JsonContainerIsArray(array->val.binary.data))
		return NIL;
	for (uint32 i = 0; i < JsonContainerSize(array->val.binary.data); i++)
		elements = lappend(elements, getIthJsonbValueFromContainer(array->val.binary.data, i));
	return elements;
}

List *
document_texts(Document *object, const char *key)
{
	List *texts = find_elements(object, key);
	ListCell *cell;

	foreach (cell, texts)
		lfirst(cell) = text_of(lfirst(cell));
	return texts;
}

List *
document_objects(Document *object, const char *key)
{
	List *objects = NIL;

	foreach_ptr (const JsonbValue, element, find_elements(object, key))
		if (element->type == jbvBinary)
			objects = lappend(objects, element->val.binary.data);
	return objects;
}

int64
document_integer(Document *object, const char *key, int64 otherwise)
{
	const JsonbValue *value = find_member(object, key);

	return value != NULL && value->type == jbvNumeric
			   ? DatumGetInt64(
					 DirectFunctionCall1(numeric_int8, NumericGetDatum(value->val.numeric)))
			   : otherwise;
}

/* An empty one if it is absent. */
Document *
document_object_member(Document *object, const char *key)
{
	const JsonbValue *value = find_member(object, key);

	return value != NULL && value->type == jbvBinary &&
				   JsonContainerIsObject(value->val.binary.data)
			   ? value->val.binary.data
			   : document_parse("{}");
}

char *
document_json(Document *object)
{
	return JsonbToCString(NULL, object, -1);
}

char *
document_member_json(Document *object, const char *key)
{
	JsonbValue *value = find_member(object, key);

	return value ? document_json(&JsonbValueToJsonb(value)->root) : NULL;
}

char *
document_integer_member(const char *key, int64 number)
{
	return document_json_member(key, int_to_text(number));
}
