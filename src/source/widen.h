/*
 * Finding a type that holds the values of two others.
 */
#ifndef INCSYNC_SOURCE_WIDEN_H
#define INCSYNC_SOURCE_WIDEN_H

#include "source/types.h"

extern LocalType type_holding_both(LocalType stored, LocalType incoming);

#endif
