EXTENSION = incsync
EXTVERSION = $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" incsync.control)
PG_CONFIG ?= pg_config

# These goals install what they need, so they must work before PGXS exists.
STANDALONE_GOALS = demo test test-versions sanitize chaos model fuzz bench lint format dist deb

ifneq ($(filter $(STANDALONE_GOALS),$(MAKECMDGOALS)),)

.PHONY: $(STANDALONE_GOALS)
.NOTPARALLEL:
$(STANDALONE_GOALS):
	@scripts/$@.sh

else

MODULE_big = incsync
OBJS = $(patsubst %.c,%.o,$(wildcard src/*.c src/*/*.c src/*/*/*.c))
DATA = $(wildcard sql/updates/*.sql)
DATA_built = sql/incsync--$(EXTVERSION).sql
EXTRA_CLEAN = .built-for

PG_CPPFLAGS = -Isrc -I$(libpq_srcdir) -DINCSYNC_VERSION='"$(EXTVERSION)"'
SHLIB_LINK = -lcurl -lsnappy -lyaml -lz -lzstd
SHLIB_LINK_INTERNAL = $(libpq)

REGRESS = $(sort $(basename $(notdir $(wildcard sql/*_test.sql))))
REGRESS_OPTS = --load-extension=incsync --encoding=UTF8 --no-locale
ISOLATION = $(sort $(basename $(notdir $(wildcard test/specs/*.spec))))
ISOLATION_OPTS = --inputdir=test --load-extension=incsync
TAP_TESTS = 1
PROVE_TESTS = test/t/*.pl

# Nothing here is worth inlining into a query, and bitcode would need clang.
override with_llvm = no

PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# The tests wait a lot.
TEST_JOBS ?= 4
PG_PROVE_FLAGS += -I test/perl -j $(TEST_JOBS) --timer

# The server loads libraries globally, so our own names must not be visible.
ifeq ($(PORTNAME),linux)
SHLIB_LINK += -Wl,--version-script=src/exports.map
endif

$(OBJS): $(wildcard src/*/*.h src/*/*/*.h) .built-for

# Objects of another version of incsync or of PostgreSQL are made anew.
.PHONY: always
.built-for: always
	@echo $(EXTVERSION) $(MAJORVERSION) | cmp -s - $@ || echo $(EXTVERSION) $(MAJORVERSION) > $@

$(DATA_built): $(sort $(wildcard sql/install/*.sql))
	sed 's/@VERSION@/$(EXTVERSION)/' $^ > $@

endif
