/*
 * Making rows of cells out of the rows that a stream delivers.
 */
#include "postgres.h"

#include "common/list.h"
#include "dest/iceberg/table.h"

static RowShape
shape_of_key(const RowShape *whole)
{
	RowShape shape = {CreateTemplateTupleDesc(list_length(whole->key)),
					  .constants = whole->constants};

	foreach_int (column, whole->key)
	{
		shape.key = lappend_int(shape.key, shape.nread);
		TupleDescCopyEntry(shape.columns, (AttrNumber) ++shape.nread, whole->columns,
						   (AttrNumber) (column + 1));
	}
	return shape;
}

Encoder *
encoder_create(const Export *export, const Layout *layout, bool only_key)
{
	const RowShape *whole = &export->schema->shape;
	Encoder *encoder = palloc(sizeof(Encoder));

	*encoder = (Encoder){layout, only_key ? shape_of_key(whole) : *whole,
						 palloc(sizeof(int) * list_length(layout->fields)),
						 palloc(sizeof(FileColumn) * list_length(layout->fields))};
	initStringInfo(&encoder->row);
	foreach_ptr (const Field, field, layout->fields)
	{
		int index = foreach_current_index(field);

		encoder->columns[index] = only_key ? -1 : field->column;
		if (field->column < 0)
			continue;

		/* The field may be wider than its column. */
		encoder->types[index] = export->schema->columns[field->column];
		encoder->types[index].precision = field->type.precision;
		encoder->types[index].scale = field->type.scale;
	}
	foreach_int (index, only_key ? layout->key : NIL)
		encoder->columns[index] = foreach_current_index(index);
	return encoder;
}

Bytes
encode_row(Encoder *encoder, const Datum *values, const bool *nulls, RowFocus *focus)
{
	resetStringInfo(&encoder->row);
	*focus = (RowFocus){&encoder->shape, values, nulls};
	for (int i = 0; i < list_length(encoder->layout->fields); i++)
	{
		int column = encoder->columns[i];

		if (column < 0 || nulls[column])
			cell_append(&encoder->row, (Cell){0});
		else
		{
			focus->column = shape_column_name(&encoder->shape, column);
			cell_append_value(&encoder->row, &encoder->types[i], values[column]);
		}
	}
	*focus = (RowFocus){0};
	return bytes_of_buffer(&encoder->row);
}
