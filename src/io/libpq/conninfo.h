/*
 * Connection options: parsing them, and which ones belong where.
 */
#ifndef INCSYNC_IO_LIBPQ_CONNINFO_H
#define INCSYNC_IO_LIBPQ_CONNINFO_H

#include "common/list.h"

#define PASSWORD_REQUIRED_OPTION "password_required"

extern List *conninfo_parse(const char *conninfo);
extern bool is_libpq_option(const char *keyword);
extern bool is_user_option(const char *keyword);
extern char *find_option_value(const List *options, const char *keyword);

#endif
