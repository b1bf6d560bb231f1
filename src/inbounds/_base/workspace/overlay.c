/* Loaded into every process of a run through LD_PRELOAD. It stands in for each function of libc
 * that takes a path, and passes the call on with the path that `tree.h` chooses. So it covers
 * Python, C++, Rust and the shell's commands alike.
 */

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "tree.h"

#include "confine.h"

/* Starting. */

static bool has_begun;

/* Read the workspace's settings. A fork that joins another workspace calls this again. */
void inbounds_begin_overlay(void) {
    int error = errno;
    const char *folder = getenv(VARIABLE);
    has_begun = true;
    if (!folder || join(workspace, folder, "") || join(tree, folder, "/run/files")) return;

    int file = open_in_workspace("/settings", O_RDONLY);
    memset(settings, 0, sizeof settings);
    if (read(file, settings, sizeof settings - 2) <= 0) _exit(1); /* the run is over */
    close(file);
    site_folder = settings + strlen(settings) + 1;
    writable = site_folder + strlen(site_folder) + 1;

    if ((file = open_in_workspace("/run/confined", O_CREAT | O_EXCL)) >= 0) { /* the first one */
        close(file);
        confine();
    }
    errno = error;
}

/* Another library's constructor may open a file before this one has run. */
__attribute__((constructor)) static void begin_once(void) {
    if (!has_begun) inbounds_begin_overlay();
}

/* Defines libc's `name`, whatever its headers have declared under that name. */
#define STAND_IN(type, name, parameters)              \
    type our_##name parameters __asm__(#name);        \
    type our_##name parameters

/* The function that ours hides. */
#define NEXT(name)                                    \
    ({                                                \
        static void *next;                            \
        if (!next) next = dlsym(RTLD_NEXT, #name);    \
        (__typeof__(&our_##name))next;                \
    })

#define REDIRECT(folder, path, how, failure)          \
    struct place path##_place;                        \
    if (path && !(path = redirect(folder, path, how, &path##_place))) return failure

/* A function that needs nothing but another `path`. Those with AT have a `folder` too. */
#define PLAIN(type, name, how, parameters, ...)       \
    STAND_IN(type, name, parameters) {                \
        REDIRECT(AT_FDCWD, path, how, -1);            \
        return NEXT(name)(__VA_ARGS__);               \
    }
#define AT(type, name, how, parameters, ...)          \
    STAND_IN(type, name, parameters) {                \
        REDIRECT(folder, path, how, -1);              \
        return NEXT(name)(__VA_ARGS__);               \
    }

#define UNLESS_NOFOLLOW(flags) (flags & AT_SYMLINK_NOFOLLOW ? 0 : FOLLOW)

typedef const char *Text;

/* Opening. */

static int opening(int flags) {
    int follow = flags & O_NOFOLLOW ? 0 : FOLLOW;
    if (flags & O_PATH) return LOOK | follow;
    if ((flags & O_CREAT) && (flags & O_EXCL)) return CREATE;
    if (flags & O_TRUNC) return EMPTY | follow;
    return ((flags & O_ACCMODE) != O_RDONLY || (flags & O_CREAT) ? CHANGE : LOOK) | follow;
}

/* Databases open their files for writing just in case. One too large to copy is only read. */
static int affordable(int folder, Text path, int flags) {
    struct place place;
    if (!path || (flags & O_ACCMODE) != O_RDWR) return flags;
    bool is_refused = !redirect(folder, path, opening(flags), &place) && errno == EFBIG;
    return is_refused ? flags & ~(O_ACCMODE | O_CREAT) : flags;
}

#define OPENING(folder) opening(flags = affordable(folder, path, flags))

static int streaming(Text mode) {
    if (strchr(mode, 'x')) return CREATE;
    if (*mode == 'w') return EMPTY | FOLLOW;
    return (*mode == 'a' || strchr(mode, '+') ? CHANGE : LOOK) | FOLLOW;
}

#define MODE_AFTER(flags)                                                                    \
    ({                                                                                       \
        va_list rest;                                                                        \
        va_start(rest, flags);                                                               \
        bool is_given = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;               \
        mode_t given = is_given ? va_arg(rest, mode_t) : 0;                                  \
        va_end(rest);                                                                        \
        given;                                                                               \
    })

/* The last letters of a template are chosen in the redirected path, and copied back. */
#define TEMPORARY(name, parameters, ...)                                                     \
    STAND_IN(int, name, parameters) {                                                        \
        Text path = pattern;                                                                 \
        REDIRECT(AT_FDCWD, path, CREATE, -1);                                                \
        int file = NEXT(name)((char *)path, ##__VA_ARGS__);                                  \
        copy_name(pattern, path);                                                            \
        return file;                                                                         \
    }

static void copy_name(char *pattern, Text chosen) {
    char *slash = strrchr(pattern, '/');
    if (chosen != pattern) strcpy(slash ? slash + 1 : pattern, strrchr(chosen, '/') + 1);
}

static int look_up(int folder, Text path, void *status, int flags) {
    REDIRECT(folder, path, UNLESS_NOFOLLOW(flags), -1);
    return syscall(SYS_newfstatat, folder, path, status, flags);
}

/* These exist twice, with and without 64 in their names. The `x` ones are older glibc's `stat`. */
#define IN_WIDTH(N)                                                                          \
    AT(int, openat##N, OPENING(folder), (int folder, Text path, int flags, ...),             \
       folder, path, flags, MODE_AFTER(flags))                                               \
    PLAIN(int, open##N, OPENING(AT_FDCWD), (Text path, int flags, ...),                      \
          path, flags, MODE_AFTER(flags))                                                    \
    AT(int, __openat##N##_2, OPENING(folder), (int folder, Text path, int flags),            \
       folder, path, flags)                                                                  \
    PLAIN(int, __open##N##_2, OPENING(AT_FDCWD), (Text path, int flags), path, flags)        \
    PLAIN(int, creat##N, EMPTY | FOLLOW, (Text path, mode_t mode), path, mode)               \
    PLAIN(int, truncate##N, (size ? CHANGE : EMPTY) | FOLLOW, (Text path, off_t size),       \
          path, size)                                                                        \
    PLAIN(int, statfs##N, FOLLOW, (Text path, void *status), path, status)                   \
    PLAIN(int, statvfs##N, FOLLOW, (Text path, void *status), path, status)                  \
    PLAIN(int, scandir##N, FOLLOW, (Text path, void *list, void *filter, void *order),       \
          path, list, filter, order)                                                         \
    TEMPORARY(mkstemp##N, (char *pattern))                                                   \
    TEMPORARY(mkostemp##N, (char *pattern, int flags), flags)                                \
    TEMPORARY(mkstemps##N, (char *pattern, int suffix), suffix)                              \
    TEMPORARY(mkostemps##N, (char *pattern, int suffix, int flags), suffix, flags)           \
    STAND_IN(FILE *, fopen##N, (Text path, Text mode)) {                                     \
        REDIRECT(AT_FDCWD, path, streaming(mode), NULL);                                     \
        return NEXT(fopen##N)(path, mode);                                                   \
    }                                                                                        \
    STAND_IN(FILE *, freopen##N, (Text path, Text mode, FILE *stream)) {                     \
        REDIRECT(AT_FDCWD, path, streaming(mode), NULL);                                     \
        return NEXT(freopen##N)(path, mode, stream);                                         \
    }                                                                                        \
    STAND_IN(struct dirent64 *, readdir##N, (DIR *listing)) {                                \
        struct dirent64 *entry = NEXT(readdir##N)(listing);                                  \
        if (entry && entry->d_type == DT_LNK) entry->d_type = DT_UNKNOWN; /* maybe a stub */ \
        return entry;                                                                        \
    }                                                                                        \
    STAND_IN(int, stat##N, (Text path, void *status)) {                                      \
        return look_up(AT_FDCWD, path, status, 0);                                           \
    }                                                                                        \
    STAND_IN(int, lstat##N, (Text path, void *status)) {                                     \
        return look_up(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);                         \
    }                                                                                        \
    STAND_IN(int, fstatat##N, (int folder, Text path, void *status, int flags)) {            \
        return look_up(folder, path, status, flags);                                         \
    }                                                                                        \
    STAND_IN(int, __xstat##N, (int version, Text path, void *status)) {                      \
        return look_up(AT_FDCWD, path, status, 0);                                           \
    }                                                                                        \
    STAND_IN(int, __lxstat##N, (int version, Text path, void *status)) {                     \
        return look_up(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);                         \
    }                                                                                        \
    STAND_IN(int, __fxstatat##N, (int version, int folder, Text path, void *to, int flags)) { \
        return look_up(folder, path, to, flags);                                             \
    }

IN_WIDTH()
IN_WIDTH(64)

STAND_IN(char *, mkdtemp, (char *pattern)) {
    Text path = pattern;
    REDIRECT(AT_FDCWD, path, CREATE, NULL);
    if (!NEXT(mkdtemp)((char *)path)) return NULL;
    copy_name(pattern, path);
    return pattern;
}

/* Looking. */

AT(int, statx, UNLESS_NOFOLLOW(flags), (int folder, Text path, int flags, unsigned mask, void *to),
   folder, path, flags, mask, to)
AT(int, faccessat, UNLESS_NOFOLLOW(flags), (int folder, Text path, int mode, int flags),
   folder, path, mode, flags)
AT(ssize_t, readlinkat, LOOK, (int folder, Text path, char *to, size_t size),
   folder, path, to, size)
PLAIN(ssize_t, readlink, LOOK, (Text path, char *to, size_t size), path, to, size)
PLAIN(int, access, FOLLOW, (Text path, int mode), path, mode)
PLAIN(int, eaccess, FOLLOW, (Text path, int mode), path, mode)
PLAIN(int, euidaccess, FOLLOW, (Text path, int mode), path, mode)
PLAIN(long, pathconf, FOLLOW, (Text path, int name), path, name)
PLAIN(int, chdir, FOLLOW, (Text path), path)

STAND_IN(DIR *, opendir, (Text path)) {
    REDIRECT(AT_FDCWD, path, FOLLOW, NULL);
    return NEXT(opendir)(path);
}

/* Take our tree's name off the front of a path. */
static char *as_seen(char *path) {
    Text rest = path && *workspace ? below(tree, path) : NULL;
    if (rest) memmove(path, *rest ? rest : "/", strlen(*rest ? rest : "/") + 1);
    return path;
}

STAND_IN(char *, getcwd, (char *to, size_t size)) { return as_seen(NEXT(getcwd)(to, size)); }

STAND_IN(char *, realpath, (Text path, char *to)) {
    char plain[PATH_MAX];
    REDIRECT(AT_FDCWD, path, FOLLOW, NULL);
    if (!NEXT(realpath)(path, plain)) return NULL;
    Text seen = path_place.owner != DIRECT && *path_place.seen ? path_place.seen : as_seen(plain);
    return to ? strcpy(to, seen) : strdup(seen);
}

STAND_IN(char *, __realpath_chk, (Text path, char *to, size_t size)) {
    return our_realpath(path, to);
}

STAND_IN(char *, canonicalize_file_name, (Text path)) { return our_realpath(path, NULL); }

/* Making, moving and deleting. */

PLAIN(int, mkdir, CREATE, (Text path, mode_t mode), path, mode)
PLAIN(int, mkfifo, CREATE, (Text path, mode_t mode), path, mode)
PLAIN(int, mknod, CREATE, (Text path, mode_t mode, dev_t device), path, mode, device)
PLAIN(int, symlink, CREATE, (Text target, Text path), target, path)
PLAIN(int, unlink, ENTRY, (Text path), path)
PLAIN(int, rmdir, ENTRY, (Text path), path)
PLAIN(int, remove, ENTRY, (Text path), path)
AT(int, mkdirat, CREATE, (int folder, Text path, mode_t mode), folder, path, mode)
AT(int, mkfifoat, CREATE, (int folder, Text path, mode_t mode), folder, path, mode)
AT(int, mknodat, CREATE, (int folder, Text path, mode_t mode, dev_t device),
   folder, path, mode, device)
AT(int, symlinkat, CREATE, (Text target, int folder, Text path), target, folder, path)
AT(int, unlinkat, ENTRY, (int folder, Text path, int flags), folder, path, flags)

/* A stub may be moved or linked within our tree. Out of it, only a copy may go. */
static int leaving_for(const struct place *destination) {
    return destination->owner == DIRECT ? CHANGE : ENTRY;
}

STAND_IN(int, renameat2, (int from, Text old, int to, Text new, unsigned flags)) {
    REDIRECT(to, new, ENTRY, -1);
    REDIRECT(from, old, leaving_for(&new_place), -1);
    if (new_place.owner == DIRECT && old_place.owner != DIRECT && is_folder(old))
        return fail(EXDEV);
    return syscall(flags ? SYS_renameat2 : SYS_renameat, from, old, to, new, flags);
}

STAND_IN(int, renameat, (int from, Text old, int to, Text new)) {
    return our_renameat2(from, old, to, new, 0);
}

STAND_IN(int, rename, (Text old, Text new)) {
    return our_renameat2(AT_FDCWD, old, AT_FDCWD, new, 0);
}

STAND_IN(int, linkat, (int from, Text old, int to, Text new, int flags)) {
    REDIRECT(to, new, CREATE, -1);
    REDIRECT(from, old, leaving_for(&new_place) | (flags & AT_SYMLINK_FOLLOW ? FOLLOW : 0), -1);
    return NEXT(linkat)(from, old, to, new, old_place.owner == DIRECT ? flags : 0);
}

STAND_IN(int, link, (Text old, Text new)) { return our_linkat(AT_FDCWD, old, AT_FDCWD, new, 0); }

/* Attributes. */

#define ALTER (CHANGE | FOLLOW)

PLAIN(int, chmod, ALTER, (Text path, mode_t mode), path, mode)
PLAIN(int, lchmod, CHANGE, (Text path, mode_t mode), path, mode)
PLAIN(int, chown, ALTER, (Text path, uid_t user, gid_t group), path, user, group)
PLAIN(int, lchown, CHANGE, (Text path, uid_t user, gid_t group), path, user, group)
PLAIN(int, utime, ALTER, (Text path, const void *times), path, times)
PLAIN(int, utimes, ALTER, (Text path, const void *times), path, times)
PLAIN(int, lutimes, CHANGE, (Text path, const void *times), path, times)
AT(int, fchmodat, CHANGE | UNLESS_NOFOLLOW(flags), (int folder, Text path, mode_t mode, int flags),
   folder, path, mode, flags)
AT(int, fchownat, CHANGE | UNLESS_NOFOLLOW(flags),
   (int folder, Text path, uid_t user, gid_t group, int flags), folder, path, user, group, flags)
AT(int, utimensat, CHANGE | UNLESS_NOFOLLOW(flags),
   (int folder, Text path, const void *times, int flags), folder, path, times, flags)

#define EXTENDED_ATTRIBUTES(L, follow)                                                       \
    PLAIN(ssize_t, L##listxattr, follow, (Text path, char *to, size_t size), path, to, size) \
    PLAIN(ssize_t, L##getxattr, follow, (Text path, Text name, void *to, size_t size),       \
          path, name, to, size)                                                              \
    PLAIN(int, L##removexattr, CHANGE | follow, (Text path, Text name), path, name)          \
    PLAIN(int, L##setxattr, CHANGE | follow,                                                 \
          (Text path, Text name, Text value, size_t size, int flags),                        \
          path, name, value, size, flags)

EXTENDED_ATTRIBUTES(, FOLLOW)
EXTENDED_ATTRIBUTES(l, 0)

/* Attributes can be set through a descriptor that is open for reading only, which may be of a file
 * of the user's. Such a call succeeds, and does nothing. */
static bool is_users(int file) {
    char path[PATH_MAX];
    if (!*workspace || path_of(file, path) || *path != '/') return false;
    return (fcntl(file, F_GETFL) & O_ACCMODE) == O_RDONLY && !below(workspace, path);
}

#define ON_DESCRIPTOR(name, parameters, ...) \
    STAND_IN(int, name, parameters) { return is_users(file) ? 0 : NEXT(name)(__VA_ARGS__); }

ON_DESCRIPTOR(fchmod, (int file, mode_t mode), file, mode)
ON_DESCRIPTOR(fchown, (int file, uid_t user, gid_t group), file, user, group)
ON_DESCRIPTOR(futimens, (int file, const void *times), file, times)
ON_DESCRIPTOR(futimes, (int file, const void *times), file, times)
ON_DESCRIPTOR(fremovexattr, (int file, Text name), file, name)
ON_DESCRIPTOR(fsetxattr, (int file, Text name, Text value, size_t size, int flags),
              file, name, value, size, flags)

#include "processes.h"
