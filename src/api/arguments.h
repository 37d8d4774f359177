/*
 * Reading the arguments of SQL functions, and returning rows from them.
 */
#ifndef INCSYNC_API_ARGUMENTS_H
#define INCSYNC_API_ARGUMENTS_H

#include "fmgr.h"

#include "catalog/streams.h"

extern void begin_reading_call(void);
extern void begin_writing_call(const char *function);

extern char *required_text(FunctionCallInfo fcinfo, int argument, const char *name);
extern char *optional_text(FunctionCallInfo fcinfo, int argument);
extern char *optional_value_as_text(FunctionCallInfo fcinfo, int argument);
extern char *options_json(FunctionCallInfo fcinfo, int argument);
extern bool optional_flag(FunctionCallInfo fcinfo, int argument);
extern List *streams_meant_by(const Stream *stream);

extern void return_text_row(FunctionCallInfo fcinfo, const char *const *texts);
extern Revision *required_revision(const char *stream, int32 number);

#endif
