/*
 * Checking the value of an option as users type it, and giving it one spelling.
 */
#ifndef INCSYNC_COMMON_VALUES_H
#define INCSYNC_COMMON_VALUES_H

#include "datatype/timestamp.h"

typedef enum OptionType
{
	TYPE_TEXT,
	TYPE_FILLED_TEXT,
	TYPE_STREAM_NAME,
	TYPE_SLOT_NAME,
	TYPE_LIST,
	TYPE_KEYWORD,
	TYPE_KEYWORD_SET, /* or all, or none */
	TYPE_ROW_COUNT,
	TYPE_BYTE_COUNT,
	TYPE_DELIMITER,
	TYPE_OBJECT, /* whose keywords are an example */
	TYPE_RETRY_COUNT,
	TYPE_REJECTION_COUNT,
	TYPE_WORKER_COUNT, /* or one of the keywords */
	TYPE_FRACTION,
	TYPE_DURATION, /* or one of the keywords */
	TYPE_REDISCOVERY_INTERVAL,
	TYPE_BOOL,
	TYPE_TIME_ZONE
} OptionType;

typedef struct OptionSpec
{
	const char *name;
	OptionType type;
	int flags;
	const char *default_value;
	const char *keywords; /* separated by ", " */
} OptionSpec;

extern char *option_check_value(const OptionSpec *spec, const char *value);
extern char *option_find_keyword(const OptionSpec *spec, const char *value);

extern Datum parse_option_value(const char *name, const char *text, Oid type, const char *hint);
extern Interval *try_parse_duration(const char *text);
extern Interval *parse_duration(const char *name, const char *text);
extern int64 duration_milliseconds(const char *name, const char *text);

#endif
