/*
 * A layout as the catalog stores it, and as Iceberg's metadata has it.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/document.h"
#include "common/list.h"
#include "dest/iceberg/layout.h"

#define FIRST_PARTITION_ID 1000

Layout *
layout_empty(void)
{
	Layout *layout = palloc0(sizeof(Layout));

	layout->last_partition_id = FIRST_PARTITION_ID - 1;
	return layout;
}

int
layout_find_stamp(const Layout *layout, const char *name)
{
	foreach_ptr (const Field, field, layout->fields)
		if (!field->is_copied && strcmp(field->name, name) == 0)
			return foreach_current_index(field);
	return -1;
}

/* Of a list, that of its elements. */
char *
iceberg_type_name(const FileColumn *type)
{
	static char *const names[] = {
		[VALUE_BOOL] = "boolean",		 [VALUE_INT16] = "int",
		[VALUE_INT32] = "int",			 [VALUE_INT64] = "long",
		[VALUE_FLOAT] = "float",		 [VALUE_DOUBLE] = "double",
		[VALUE_DATE] = "date",			 [VALUE_TIME] = "time",
		[VALUE_TIMESTAMP] = "timestamp", [VALUE_TIMESTAMPTZ] = "timestamptz",
		[VALUE_UUID] = "uuid",			 [VALUE_BYTES] = "binary",
		[VALUE_JSON] = "string",		 [VALUE_STRING] = "string"};

	return type->kind == VALUE_DECIMAL ? psprintf("decimal(%d, %d)", type->precision, type->scale)
									   : names[type->kind];
}

char *
describe_layout_fields(const Layout *layout)
{
	List *fields = NIL;

	foreach_ptr (const Field, field, layout->fields)
		fields = lappend(fields,
						 psprintf(field->type.is_list ? "%s list<%s>" : "%s %s",
								  quote_identifier(field->name), iceberg_type_name(&field->type)));
	return join_strings(fields, ", ");
}

char *
field_type_json(const Field *field)
{
	if (!field->type.is_list)
		return psprintf("\"%s\"", iceberg_type_name(&field->type));
	return psprintf(
		"{\"type\": \"list\", \"element\": \"%s\", \"element-id\": %d, \"element-required\": false}",
		iceberg_type_name(&field->type), field->element_id);
}

char *
layout_schema_json(const Layout *layout)
{
	List *fields = NIL;

	foreach_ptr (const Field, field, layout->fields)
		fields = lappend(fields, document_object(list_make4(
									 document_integer_member("id", field->id),
									 document_text_member("name", field->name),
									 document_json_member("required", "false"),
									 document_json_member("type", field_type_json(field)))));
	return document_object(list_make3(document_text_member("type", "struct"),
									  document_integer_member("schema-id", layout->schema_id),
									  document_objects_member("fields", fields)));
}

char *
layout_spec_fields_json(const Layout *layout)
{
	List *fields = NIL;

	foreach_ptr (const PartitionField, field, layout->partitioning)
		fields = lappend(
			fields,
			document_object(list_make4(
				document_integer_member("field-id", field->id),
				document_text_member("name", field->name),
				document_integer_member("source-id", layout_field(layout, field->source)->id),
				document_text_member("transform", partition_transform_name(field)))));
	return psprintf("[%s]", join_strings(fields, ", "));
}

char *
layout_spec_json(const Layout *layout)
{
	return document_object(
		list_make2(document_integer_member("spec-id", layout->spec_id),
				   document_json_member("fields", layout_spec_fields_json(layout))));
}

static char *
field_to_json(const Field *field)
{
	return document_object(
		list_concat(list_make5(document_integer_member("id", field->id),
							   document_integer_member("element_id", field->element_id),
							   document_text_member("name", field->name),
							   document_integer_member("number", field->number),
							   document_text_member("mask", field->mask)),
					list_make4(document_integer_member("is_copied", field->is_copied),
							   document_integer_member("kind", field->type.kind),
							   document_integer_member("precision", field->type.precision),
							   document_integer_member("scale", field->type.scale))));
}

static char *
partition_field_to_json(const PartitionField *field)
{
	return document_object(
		lappend(list_make5(document_integer_member("id", field->id),
						   document_text_member("name", field->name),
						   document_integer_member("transform", field->transform),
						   document_integer_member("buckets", field->buckets),
						   document_integer_member("source", field->source)),
				document_text_member("column", field->column)));
}

char *
layout_to_json(const Layout *layout)
{
	List *fields = NIL;
	List *key = NIL;
	List *partitioning = NIL;

	foreach_ptr (const Field, field, layout->fields)
		fields = lappend(fields, field_to_json(field));
	foreach_int (index, layout->key)
		key = lappend(key, int_to_text(index));
	foreach_ptr (const PartitionField, field, layout->partitioning)
		partitioning = lappend(partitioning, partition_field_to_json(field));
	return document_object(list_concat(
		list_make5(document_text_member("database", layout->database),
				   document_objects_member("fields", fields), document_texts_member("key", key),
				   document_objects_member("partitioning", partitioning),
				   document_integer_member("table", layout->table)),
		list_make4(document_integer_member("schema_id", layout->schema_id),
				   document_integer_member("spec_id", layout->spec_id),
				   document_integer_member("last_field_id", layout->last_field_id),
				   document_integer_member("last_partition_id", layout->last_partition_id))));
}

static int
number_in(Document *object, const char *key)
{
	return (int) document_integer(object, key, 0);
}

Layout *
layout_from_json(const char *json)
{
	Document *saved = document_parse(json);
	Layout *layout = palloc(sizeof(Layout));

	*layout = (Layout){NIL,
					   NIL,
					   NIL,
					   (Oid) document_integer(saved, "table", 0),
					   number_in(saved, "schema_id"),
					   number_in(saved, "spec_id"),
					   number_in(saved, "last_field_id"),
					   number_in(saved, "last_partition_id"),
					   document_text(saved, "database")};
	foreach_ptr (Document, field, document_objects(saved, "fields"))
	{
		layout->fields = lappend(layout->fields, palloc(sizeof(Field)));
		*(Field *) llast(layout->fields) =
			(Field){number_in(field, "id"),
					number_in(field, "element_id"),
					document_text(field, "name"),
					{number_in(field, "kind"), number_in(field, "element_id") != 0,
					 number_in(field, "precision"), number_in(field, "scale")},
					number_in(field, "number"),
					document_text(field, "mask"),
					number_in(field, "is_copied"),
					-1};
	}
	foreach_ptr (const char, index, document_texts(saved, "key"))
		layout->key = lappend_int(layout->key, (int) strtol(index, NULL, 10));
	foreach_ptr (Document, field, document_objects(saved, "partitioning"))
	{
		layout->partitioning = lappend(layout->partitioning, palloc(sizeof(PartitionField)));
		*(PartitionField *) llast(layout->partitioning) =
			(PartitionField){number_in(field, "id"),		document_text(field, "name"),
							 number_in(field, "transform"), number_in(field, "buckets"),
							 number_in(field, "source"),	document_text(field, "column")};
	}
	return layout;
}
