/*
 * That the library and the installed script are of one version.
 */
#ifndef INCSYNC_CATALOG_VERSION_H
#define INCSYNC_CATALOG_VERSION_H

/* A format, for the extension's version. */
#define VERSIONS_DIFFER \
	"the incsync library has version " INCSYNC_VERSION ", but the extension has version %s"
#define UPDATE_HINT \
	"Run: ALTER EXTENSION incsync UPDATE; If the library is the older one, restart the server or reconnect."

extern const char *mismatched_version(void);
extern void require_version(const char *version, const char *hint);

#endif
