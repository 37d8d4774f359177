/*
 * Turning a source's values into the types of a RowShape.
 */
#ifndef INCSYNC_SOURCE_CONVERT_H
#define INCSYNC_SOURCE_CONVERT_H

#include "fmgr.h"

#include "source/delimiter.h"

typedef struct ColumnInput
{
	int column;
	bool from_text;
	bool takes_any_text; /* as it is, where its function would make a copy more */
	FmgrInfo function;	 /* input or receive */
	Oid io_param;
	int32 typmod;
	DelimiterChange delimiters;
	const SourceColumn *masked; /* the column, if it is to be masked */
	const char *name;
	bool completes_key;
} ColumnInput;

extern ColumnInput *column_inputs_create(const ScanLayout *layout, bool from_binary);
extern Datum column_input_from_text(ColumnInput *input, char *text, bool *isnull);

/* From the encoding of a source to that of this database. With may_fail, what that cannot hold is
 * NULL. */
extern char *decode_text(const char *data, int length, int encoding, bool may_fail);

/* Call around the conversion of each value, so that an error can say where it is. */
static inline void
focus_enter_column(Batch *batch, const ColumnInput *input)
{
	batch->focus->column = input->name;
}

static inline void
focus_leave_column(Batch *batch, const ColumnInput *input)
{
	batch->focus->column = NULL;
	if (input->completes_key)
		batch_focus_on(batch, batch->nrows);
}

static inline void
batch_finish_row(Batch *batch)
{
	batch->focus->values = NULL;
	batch->nrows++;
}

#endif
