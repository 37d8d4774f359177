/*
 * Creating, changing and dropping streams and groups.
 */
#ifndef INCSYNC_STREAM_DEFINE_H
#define INCSYNC_STREAM_DEFINE_H

#include "catalog/streams.h"

extern void define_stream(const Options *options);
extern bool redefine_stream(const Stream *before, const Options *changes);
extern int32 draft_transform(const Stream *stream, const char *sql);
extern void publish_transform(const Stream *before, Revision *revision, bool reloads);
extern void drop_stream(const Stream *stream);

extern void remove_stream(const Stream *stream);

#endif
