/*
 * That the library and the installed script are of one version.
 */
#ifndef INCSYNC_CATALOG_VERSION_H
#define INCSYNC_CATALOG_VERSION_H

extern void require_same_version(void);

#endif
