/*
 * What a stream that writes files makes of its source, and where it puts them.
 */
#ifndef INCSYNC_DEST_FILES_EXPORT_H
#define INCSYNC_DEST_FILES_EXPORT_H

#include "format/schema.h"
#include "io/store/store.h"
#include "run/metadata.h"

#define FILE_PREFIX "data_"

typedef struct Export
{
	const StreamPlan *plan;
	Location *location;
	List *outputs; /* the SourceColumns that are written */
	FileSchema *schema;

	/* NULL without partition variables. */
	SourceColumn *column;
	char *label; /* its name in those of folders */
} Export;

extern Export *export_open(const StreamPlan *plan);
extern Store *export_open_store(const Stream *stream);
extern int64 export_count_source_rows(const Export *export);
extern char *export_describe_columns(const Export *export);
extern void report_foreign_file(const Stream *stream, const char *url);

#endif
