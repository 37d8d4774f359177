/*
 * The columns of files, and how the files are formatted.
 */
#ifndef INCSYNC_FORMAT_SCHEMA_H
#define INCSYNC_FORMAT_SCHEMA_H

#include "common/batch.h"
#include "common/options.h"
#include "io/store/compress.h"
#include "source/table.h"

#define MAX_DECIMAL_DIGITS 38

/* The layouts of Iceberg tables are stored with these numbers. */
typedef enum ValueKind
{
	VALUE_BOOL,
	VALUE_INT16,
	VALUE_INT32,
	VALUE_INT64,
	VALUE_FLOAT,
	VALUE_DOUBLE,
	VALUE_DATE,
	VALUE_TIME,
	VALUE_TIMESTAMP,
	VALUE_TIMESTAMPTZ,
	VALUE_UUID,
	VALUE_BYTES,

	/* These arrive as text. */
	VALUE_DECIMAL,
	VALUE_JSON,
	VALUE_STRING
} ValueKind;

typedef struct FileColumn
{
	ValueKind kind;
	bool is_list;
	int precision;
	int scale;
	bool is_number; /* so that its minus sign begins no formula */
	Oid respelled;	/* see respell.c; InvalidOid for most */
} FileColumn;

typedef struct FileSchema
{
	RowShape shape; /* in which the rows must arrive */
	FileColumn *columns;
	bool is_csv;
	Codec codec;
	char delimiter;
	bool has_header;
	bool escapes_formulas;
	int64 max_rows; /* of a file; 0 for any */
	int64 max_bytes;
	const char *extension;
	char *form; /* all that a file's content depends on, but for its rows */
} FileSchema;

/* A column that has the same value in all rows. */
typedef struct ConstantColumn
{
	const char *name;
	Oid type;
	NullableDatum value;
} ConstantColumn;

extern void file_options_check(const Options *options);
extern Codec codec_of_options(const Options *options);
extern FileSchema *file_schema_create(const Options *options, const List *columns,
									  const List *constants);
extern char *file_column_label(const FileColumn *column);
extern char *column_types_unmatched(const Options *options, const List *columns);
extern char *column_type_given(const Options *options, const char *name);
extern bool numbers_become_strings(const Options *options, const SourceColumn *column);
extern Oid value_kind_type(ValueKind kind);

#endif
