/*
 * Turning a source's values into the types of a RowShape.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "source/convert.h"
#include "source/mask.h"

/*
 * One input for each column, with the key first, so that an error in any other
 * column can name its row.  Without from_binary, only text columns get a function.
 */
ColumnInput *
column_inputs_create(const ScanLayout *layout, bool from_binary)
{
	const RowShape *shape = layout->shape;
	ColumnInput *inputs = palloc0(sizeof(ColumnInput) * shape->columns->natts);
	List *order = NIL;
	int key_length;

	foreach_int (column, shape->key)
		if (column < shape->nread)
			order = lappend_int(order, column);
	key_length = list_length(order);
	for (int column = 0; column < shape->nread; column++)
		if (!list_member_int(shape->key, column))
			order = lappend_int(order, column);

	foreach_int (place, order)
	{
		ColumnInput *input = &inputs[foreach_current_index(place)];
		Form_pg_attribute attribute = TupleDescAttr(shape->columns, place);
		const ScanField *field = list_nth(layout->fields, place);
		Oid function;

		input->column = place;
		input->from_text = field->as_text;
		input->delimiters = delimiter_change_for(field->column, attribute->atttypid);
		input->masked = field->is_masked ? field->column : NULL;
		input->takes_any_text =
			!field->is_masked && (attribute->atttypid == TEXTOID ||
								  (attribute->atttypid == VARCHAROID && attribute->atttypmod < 0));
		input->typmod = attribute->atttypmod;
		input->name = NameStr(attribute->attname);
		input->completes_key = foreach_current_index(place) == key_length - 1;

		if (input->from_text)
			getTypeInputInfo(attribute->atttypid, &function, &input->io_param);
		else if (from_binary)
			getTypeBinaryInputInfo(attribute->atttypid, &function, &input->io_param);
		else
			continue;
		fmgr_info(function, &input->function);
	}
	return inputs;
}

/* It takes NULL too, since a domain may refuse that, and a mask replace it. */
Datum
column_input_from_text(ColumnInput *input, char *text, bool *isnull)
{
	text = input->masked ? mask_value(input->masked, text)
						 : delimiter_change_apply(input->delimiters, text);
	*isnull = text == NULL;
	return InputFunctionCall(&input->function, text, input->io_param, input->typmod);
}

char *
decode_text(const char *data, int length, int encoding, bool may_fail)
{
	int own = GetDatabaseEncoding();
	Size room = Min((Size) length * MAX_CONVERSION_GROWTH + 1, MaxAllocSize);
	unsigned char *text;
	char *result;

	if (encoding == own || encoding == PG_SQL_ASCII || own == PG_SQL_ASCII)
		return pg_verifymbstr(data, length, may_fail) ? pnstrdup(data, length) : NULL;
	text = palloc(room);
	result = pg_do_encoding_conversion_buf(FindDefaultConversionProc(encoding, own), encoding, own,
										   (unsigned char *) unconstify(char *, data), length, text,
										   (int) room, may_fail) == length
				 ? pstrdup((char *) text)
				 : NULL;
	pfree(text);
	return result;
}
