/*
 * Option if_exists: what a call that is repeated would change.
 */
#ifndef INCSYNC_STREAM_REPEAT_H
#define INCSYNC_STREAM_REPEAT_H

#include "catalog/streams.h"

/* Each leaves only those options given that differ from the stream's, and returns whether there are
 * any. */

/* The options are a whole definition, in which any that is not set has its default. */
extern bool reduce_definition(const Stream *stream, Options *options, bool is_dynamic);
extern bool reduce_changes(const Stream *stream, Options *options);

/* Those that it has, with its own schedule, as they would have to be given. */
extern Options stream_definition(const Stream *stream);

#endif
