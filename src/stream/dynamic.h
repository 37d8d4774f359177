/*
 * Creating, changing and dropping dynamic tables.
 */
#ifndef INCSYNC_STREAM_DYNAMIC_H
#define INCSYNC_STREAM_DYNAMIC_H

#include "catalog/streams.h"

extern void dynamic_define(const Options *options);
extern void dynamic_redefine(const Stream *before, Stream *after);
extern void dynamic_drop(const Stream *stream);

#endif
