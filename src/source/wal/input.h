/*
 * Turning the text of a logged value into the type that a sink wants, as a scan's value would be.
 */
#ifndef INCSYNC_SOURCE_WAL_INPUT_H
#define INCSYNC_SOURCE_WAL_INPUT_H

#include "nodes/execnodes.h"

#include "source/delimiter.h"
#include "source/recent.h"
#include "source/wal/refetch.h"

typedef struct ValueInput
{
	int field; /* of the layout; -1 for none */
	FmgrInfo function;
	Oid io_param;
	int32 typmod;

	/* Where the text must first become another. */
	const SourceColumn *masked;
	DelimiterChange delimiters;
	ExprState *conversion;
	ExprContext *context;
	Oid source_type;
} ValueInput;

extern void value_input_prepare(ValueInput *input, const LogLayout *layout,
								const SourceColumn *column, const FormData_pg_attribute *wanted);
extern RecentValue *value_input_start_recent(const ValueInput *input);
extern Datum value_input_read(ValueInput *input, RecentValue *recent, char *logged, bool *isnull);

#endif
