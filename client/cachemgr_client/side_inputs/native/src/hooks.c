// What each function of libc says about files, variables and sockets.
#include "trace.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>

static void at(enum kind kind, long directory, long path) { note_path(kind, (int)directory, (char *)path); }
static void here(enum kind kind, long path) { at(kind, AT_FDCWD, path); }

static void opening(long directory, long path, int flags) {
    int access = flags & O_ACCMODE;
    if (flags & (O_DIRECTORY | O_PATH)) at(EXISTS, directory, path);
    else if (flags & O_TRUNC || (flags & O_EXCL && flags & O_CREAT)) at(CREATE, directory, path);
    else if (access == O_RDONLY) at(READ, directory, path);
    else if (access == O_RDWR) at(UPDATE, directory, path);
    else if (!(flags & O_APPEND)) at(WRITE, directory, path);
}

// Reading it is now no news. The descriptor would name the file by another path, with links resolved.
static void opened(int descriptor, int flags) {
    if ((flags & O_ACCMODE) == O_RDONLY) is_first_use(descriptor, false);
}

static void opening_stream(long path, const char *mode) {
    if (*mode == 'w') here(CREATE, path);
    else if (*mode == 'r' || strchr(mode, '+')) here(READ, path);
}

static void examining(long directory, long path) {
    const char *name = (char *)path; // Rust passes null, to learn whether statx exists
    if (name && *name) at(STATUS, directory, path);
}

static void renaming(long old_directory, long old, long new_directory, long new) {
    at(READ, old_directory, old); // unless the step created it, it is an input, and one that is then gone
    at(CREATE, new_directory, new);
}

static void addressing(const struct sockaddr *address, socklen_t size) {
    char name[sizeof(struct sockaddr_un)] = "";
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;
    if (!address || size <= sizeof(sa_family_t) || size > sizeof(struct sockaddr_storage)) return;
    if (address->sa_family == AF_INET) {
        note(NETWORK, ntohs(v4->sin_port), inet_ntop(AF_INET, &v4->sin_addr, name, sizeof name));
    } else if (address->sa_family == AF_INET6) {
        note(NETWORK, ntohs(v6->sin6_port), inet_ntop(AF_INET6, &v6->sin6_addr, name, sizeof name));
    } else if (address->sa_family == AF_UNIX && size <= sizeof name) {
        memcpy(name, ((const struct sockaddr_un *)address)->sun_path, size - sizeof(sa_family_t));
        if (!*name) *name = '@';
        note(NETWORK, 0, name);
    }
}

// The descriptor may have been opened long before the step.
static void using(int descriptor, bool writing) {
    if ((writing && descriptor <= 2) || !is_first_use(descriptor, writing)) return;
    int saved = errno;
    struct stat status;
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    mode_t type = fstat(descriptor, &status) ? 0 : status.st_mode;
    if (S_ISSOCK(type) && !getpeername(descriptor, (void *)&peer, &size)) addressing((void *)&peer, size);
    if (S_ISREG(type)) {
        int access = fcntl(descriptor, F_GETFL) & (O_ACCMODE | O_APPEND);
        if (writing ? access == O_RDWR : !(access & O_WRONLY))
            note_path(writing ? MODIFY : READ, descriptor, "");
    }
    errno = saved;
}

static void reading(long descriptor) { using((int)descriptor, false); }
static void writing(long descriptor) { using((int)descriptor, true); }

static void mapping(int flags, long descriptor) {
    if (!(flags & MAP_ANONYMOUS)) reading(descriptor);
}

// A database whose pages are all in memory still takes a lock for each query.
static void locking(long descriptor, int command) {
    if (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK) reading(descriptor);
}

// Python seeds its tables and then looks at the time as it starts, so an event says whether that is past.
static atomic_bool has_told_time;

static void telling_time(int clock) {
    bool is_wall_clock = clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE;
    if (event_log.family && is_wall_clock)
        note(CLOCK, atomic_exchange(&has_told_time, true), event_log.program);
}

static void drawing(void) {
    if (event_log.family) note(ENTROPY, has_told_time, event_log.program);
}

static void calling_kernel(long number, long a, long b, long c) {
    if (number == SYS_statx || number == SYS_newfstatat) examining(a, b);
    else if (number == SYS_openat) opening(a, b, (int)c);
    else if (number == SYS_getrandom) drawing();
}

static void made_temporary(bool succeeded, long name) {
    if (succeeded) here(TEMPORARY, name);
}

// The function, its groups, what to do before it, and what after. Its arguments are a, b, c and so on.
#define BOTH_SIZES(X, name, ...) X(name, __VA_ARGS__) X(name##64, __VA_ARGS__)
#define HOOKS(X)                                                                                             \
    BOTH_SIZES(X, open, FILES, opening(AT_FDCWD, a, b), opened(result, b))                                   \
    X(__open_2, FILES, opening(AT_FDCWD, a, b), opened(result, b))                                           \
    X(__open64_2, FILES, opening(AT_FDCWD, a, b), opened(result, b))                                         \
    BOTH_SIZES(X, openat, FILES, opening(a, b, c), opened(result, c))                                        \
    X(__openat_2, FILES, opening(a, b, c), opened(result, c))                                                \
    X(__openat64_2, FILES, opening(a, b, c), opened(result, c))                                              \
    BOTH_SIZES(X, creat, FILES, here(CREATE, a), )                                                           \
    BOTH_SIZES(X, fopen, FILES, opening_stream(a, (char *)b), )                                              \
    BOTH_SIZES(X, freopen, FILES, opening_stream(a, (char *)b), )                                            \
    BOTH_SIZES(X, mkstemp, FILES, , made_temporary((int)result >= 0, a))                                     \
    BOTH_SIZES(X, mkostemp, FILES, , made_temporary((int)result >= 0, a))                                    \
    BOTH_SIZES(X, mkstemps, FILES, , made_temporary((int)result >= 0, a))                                    \
    X(mkdtemp, FILES, , made_temporary(result, a))                                                           \
                                                                                                             \
    BOTH_SIZES(X, stat, FILES, here(STATUS, a), )                                                            \
    BOTH_SIZES(X, lstat, FILES, here(STATUS, a), )                                                           \
    BOTH_SIZES(X, __xstat, FILES, here(STATUS, b), )                                                         \
    BOTH_SIZES(X, __lxstat, FILES, here(STATUS, b), )                                                        \
    BOTH_SIZES(X, fstatat, FILES, examining(a, b), )                                                         \
    BOTH_SIZES(X, __fxstatat, FILES, examining(b, c), )                                                      \
    X(statx, FILES, examining(a, b), )                                                                       \
    X(access, FILES, here(EXISTS, a), )                                                                      \
    X(eaccess, FILES, here(EXISTS, a), )                                                                     \
    X(euidaccess, FILES, here(EXISTS, a), )                                                                  \
    X(faccessat, FILES, at(EXISTS, a, b), )                                                                  \
    X(readlink, FILES, here(EXISTS, a), )                                                                    \
    X(readlinkat, FILES, at(EXISTS, a, b), )                                                                 \
    X(realpath, FILES, here(EXISTS, a), )                                                                    \
    X(__realpath_chk, FILES, here(EXISTS, a), )                                                              \
    X(canonicalize_file_name, FILES, here(EXISTS, a), )                                                      \
                                                                                                             \
    X(opendir, FILES, here(LIST, a), )                                                                       \
    X(fdopendir, FILES, at(LIST, a, (long)""), )                                                             \
    BOTH_SIZES(X, scandir, FILES, here(LIST, a), )                                                           \
    BOTH_SIZES(X, glob, FILES, here(GLOB, a), )                                                              \
    BOTH_SIZES(X, ftw, FILES, here(TREE, a), )                                                               \
    BOTH_SIZES(X, nftw, FILES, here(TREE, a), )                                                              \
                                                                                                             \
    X(rename, FILES, renaming(AT_FDCWD, a, AT_FDCWD, b), )                                                   \
    X(renameat, FILES, renaming(a, b, c, d), )                                                               \
    X(renameat2, FILES, renaming(a, b, c, d), )                                                              \
    X(mkdir, FILES, here(WRITE, a), )                                                                        \
    X(mkdirat, FILES, at(WRITE, a, b), )                                                                     \
    X(link, FILES, here(WRITE, b), )                                                                         \
    X(linkat, FILES, at(WRITE, c, d), )                                                                      \
    X(symlink, FILES, here(WRITE, b), )                                                                      \
    X(symlinkat, FILES, at(WRITE, b, c), )                                                                   \
    X(unlink, FILES, here(WRITE, a), )                                                                       \
    X(unlinkat, FILES, at(WRITE, a, b), )                                                                    \
    X(remove, FILES, here(WRITE, a), )                                                                       \
                                                                                                             \
    X(read, FILES | SOCKETS, reading(a), )                                                                   \
    X(readv, FILES | SOCKETS, reading(a), )                                                                  \
    X(__read_chk, FILES | SOCKETS, reading(a), )                                                             \
    BOTH_SIZES(X, pread, FILES, reading(a), )                                                                \
    BOTH_SIZES(X, preadv, FILES, reading(a), )                                                               \
    BOTH_SIZES(X, mmap, FILES, mapping(d, e), )                                                              \
    BOTH_SIZES(X, fcntl, FILES, locking(a, b), )                                                             \
    BOTH_SIZES(X, pwrite, FILES, writing(a), )                                                               \
    X(write, FILES | SOCKETS, writing(a), )                                                                  \
    X(writev, FILES | SOCKETS, writing(a), )                                                                 \
                                                                                                             \
    X(connect, SOCKETS, addressing((void *)b, c), )                                                          \
    X(sendto, SOCKETS, e ? addressing((void *)e, f) : writing(a), )                                          \
    X(send, SOCKETS, writing(a), )                                                                           \
    X(sendmsg, SOCKETS, writing(a), )                                                                        \
    X(recv, SOCKETS, reading(a), )                                                                           \
    X(recvfrom, SOCKETS, reading(a), )                                                                       \
    X(recvmsg, SOCKETS, reading(a), )                                                                        \
                                                                                                             \
    X(getenv, FILES, note(VARIABLE, 0, (char *)a), )                                                         \
    X(secure_getenv, FILES, note(VARIABLE, 0, (char *)a), )                                                  \
    X(syscall, FILES, calling_kernel(a, b, c, d), )                                                          \
                                                                                                             \
    X(time, VARYING, telling_time(CLOCK_REALTIME), )                                                         \
    X(gettimeofday, VARYING, telling_time(CLOCK_REALTIME), )                                                 \
    X(clock_gettime, VARYING, telling_time(a), )                                                             \
    X(timespec_get, VARYING, telling_time(CLOCK_REALTIME), )                                                 \
    X(getrandom, VARYING, drawing(), )                                                                       \
    X(getentropy, VARYING, drawing(), )                                                                      \
    X(arc4random, VARYING, drawing(), )                                                                      \
    X(arc4random_buf, VARYING, drawing(), )

#define DEFINE(name, groups, before, after)                                                                  \
    static function original_##name;                                                                         \
    static long hook_##name(ARGUMENTS) {                                                                     \
        if (!is_heard()) return original_##name(a, b, c, d, e, f, g);                                        \
        before;                                                                                              \
        long result = original_##name(a, b, c, d, e, f, g);                                                  \
        after;                                                                                               \
        return result;                                                                                       \
    }
HOOKS(DEFINE)

#define ROW(name, groups, before, after) {#name, groups, hook_##name, &original_##name},
const struct hook call_hooks[] = {HOOKS(ROW){0}};
