/*
 * The arguments and options of a stream.
 */
#ifndef INCSYNC_COMMON_OPTIONS_H
#define INCSYNC_COMMON_OPTIONS_H

#include "datatype/timestamp.h"

typedef enum OptionId
{
	OPT_NAME,
	OPT_OWNER,
	OPT_SOURCE,
	OPT_SOURCE_TABLE,
	OPT_DESTINATION,
	OPT_DESTINATION_SERVER,
	OPT_CURSOR_COLUMN,
	OPT_UPSERT_KEY,
	OPT_MODE,
	OPT_LOOKBACK,
	OPT_QUERY,
	OPT_TRANSFORM,
	OPT_SEARCH_PATH,
	OPT_CHUNK_ROWS,
	OPT_MAX_RUN_ROWS,
	OPT_PARALLEL,
	OPT_CURSOR_TIMEZONE,
	OPT_ROW_SECURITY,
	OPT_COLUMNS,
	OPT_EXCLUDE_COLUMNS,
	OPT_WHERE,
	OPT_MASK,
	OPT_WRITE_MODE,
	OPT_SOURCE_TAG,
	OPT_RETRIES,
	OPT_TIMEOUT,
	OPT_ON_ERROR,
	OPT_MAX_REJECTED,
	OPT_VERIFY_SCHEDULE,
	OPT_VERIFY_REPAIR,
	OPT_DELETES,
	OPT_DELETE_INTERVAL,
	OPT_MAX_DELETE_FRACTION,
	OPT_ON_SCHEMA_CHANGE,
	OPT_SYNC_SEQUENCES,
	OPT_CONSISTENT,
	OPT_FIRE_TRIGGERS,
	OPT_COPY_SCHEMA,
	OPT_TRUST_SOURCE,
	OPT_WAIT_FOR_TABLE,
	OPT_REDISCOVERY_INTERVAL,
	OPT_EXCLUDE_TABLES,
	OPT_FALLBACK_CURSOR,
	OPT_STORAGE,
	OPT_FORMAT,
	OPT_COMPRESSION,
	OPT_PARTITION_COLUMN,
	OPT_PARTITION_TIMEZONE,
	OPT_FILE_MAX_ROWS,
	OPT_FILE_MAX_BYTES,
	OPT_DELIMITER,
	OPT_HEADER,
	OPT_ESCAPE_FORMULAS,
	OPT_AS_STRINGS,
	OPT_COLUMN_TYPES,
	OPT_ADOPT_FILES,
	OPT_PARTITION_BY,
	OPT_ICEBERG_UPDATES,
	OPT_SNAPSHOT_RETENTION,
	OPT_CATALOG,
	OPT_CATALOG_TABLE,
	OPT_SLOT,
	OPT_PUBLICATION,
	OPT_RETAINED_WAL_WARNING,
	OPT_REFRESH_MODE,
	OPT_QUERY_TIMEZONE,
	OPT_MAX_PENDING_CHANGES,
	OPT_CHANGE_RETENTION,
	OPT_AUTO_OVERWRITE,
	OPT_SCHEDULE,
	OPT_TIMEZONE,
	OPT_WINDOW_START,
	OPT_WINDOW_STOP,
	OPT_WINDOW_DAYS,
	OPT_OUTSIDE_WINDOW,
	OPT_IF_EXISTS,
	OPT_TRANSFORM_SEARCH_PATH,
	OPT_TRANSFORM_TIMEZONE,
	OPTION_COUNT
} OptionId;

/* What the table in options.c says of each. */
#define HAS_COLUMN 0x01		 /* stored in a column of its own, not in "options" */
#define CHANGES_READING 0x02 /* a checkpoint holds for one value of it only */
#define PER_RUN 0x04		 /* may be given to incsync_run */
#define STANDS_ALONE 0x08	 /* valid whatever the source and destination are like */
#define OF_GROUP 0x10		 /* of a wildcard stream itself, not of its members */
#define OF_SCHEDULE 0x20	 /* stored in incsync.schedules */
#define OF_FILES 0x40		 /* refused for a table */
#define OF_DYNAMIC 0x80		 /* for a dynamic table only */
#define ALSO_DYNAMIC 0x100
#define OF_LOG 0x200	 /* for mode log only */
#define OF_ICEBERG 0x800 /* for that format only */
#define OF_CALL 0x400	 /* says how to define a stream, and is not stored with it */

typedef struct Options

{
	char *values[OPTION_COUNT]; /* checked text; NULL means the default */
	bool given[OPTION_COUNT];	/* set or reset by the user, not loaded */
} Options;

typedef enum OptionScope
{
	SCOPE_STREAM,
	SCOPE_ONE_RUN,
	SCOPE_SCHEDULE,
	SCOPE_ALL /* for options_to_json */
} OptionScope;

extern void options_set(Options *options, OptionId id, const char *value);
extern void options_apply(Options *options, const char *json, OptionScope scope);
extern char *options_to_json(const Options *options, OptionScope scope);
extern Options options_take_call(Options *options);
extern bool options_any_given(const Options *options, OptionScope scope);
extern bool options_stand_alone(const Options *options);
extern const char *options_changed_reading(const Options *before, const Options *after);

extern bool option_has(OptionId id, int flags);
extern const char *option_name(OptionId id);
extern const char *option_text(const Options *options, OptionId id);
extern int64 option_int(const Options *options, OptionId id);
extern bool option_bool(const Options *options, OptionId id);
extern bool option_is(const Options *options, OptionId id, const char *keyword);
extern int64 option_milliseconds(const Options *options, OptionId id);
extern bool option_includes(const Options *options, OptionId id, const char *keyword);

static inline bool
options_ask_for_iceberg(const Options *options)
{
	return option_is(options, OPT_FORMAT, "iceberg");
}

#endif
