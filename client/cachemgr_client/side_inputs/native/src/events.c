// The log: a file in memory. Each event is one appending write, so threads and processes need no lock.
#include "trace.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

// Python reads and writes these directly.
EXPORTED atomic_int cachemgr_active;  // some step is running
EXPORTED atomic_int cachemgr_logged;  // how many events this process has reported
EXPORTED atomic_int cachemgr_lost;    // how many events could not be logged

struct log event_log;
static int log_descriptor = -1;

// A thread reports a thing once in an epoch, which lasts until Python next reads the log.
// A child has one epoch, since all that it does belongs to one record.
// These tables may forget: that only repeats an event.
static _Atomic uint64_t epoch = 1, recent_events[4096], recent_descriptors[2][1024];

enum thread_state { UNKNOWN, MUTED, OBSERVED };
static pthread_key_t thread_state; // a __thread variable of a loaded library is allocated on first use

EXPORTED void cachemgr_mute(bool muted) {
    pthread_setspecific(thread_state, (void *)(uintptr_t)(muted ? MUTED : OBSERVED));
}

bool is_heard(void) {
    if (!atomic_load_explicit(&cachemgr_active, memory_order_relaxed)) return false;
    return event_log.family || (uintptr_t)pthread_getspecific(thread_state) != MUTED;
}

bool is_observed_thread(void) {
    return event_log.family || (uintptr_t)pthread_getspecific(thread_state) == OBSERVED;
}

// Returns the log's descriptor, or -1. A forked Python process calls it again, for a log of its own.
EXPORTED int cachemgr_open_log(const char *library) {
    static bool has_key;
    if (!has_key && pthread_key_create(&thread_state, NULL)) return -1;
    has_key = true;
    if (event_log.family) { // a step's child is about to run steps of its own, and stops reporting to it
        emit(START, event_log.family, 0, event_log.program);
        event_log.family = 0;
    }
    char process[24] = "";
    struct stat status;
    if (readlink("/proc/self", process, sizeof process - 1) < 0) return -1;
    int descriptor = syscall(SYS_memfd_create, "cachemgr-events", 1 /* MFD_CLOEXEC */);
    if (descriptor < 0 || fcntl(descriptor, F_SETFL, O_APPEND) || fstat(descriptor, &status)) return -1;
    snprintf(event_log.path, sizeof event_log.path, "/proc/%s/fd/%d", process, descriptor);
    snprintf(event_log.library, sizeof event_log.library, "%s", library);
    event_log.inode = status.st_ino;
    epoch++;
    return log_descriptor = descriptor;
}

// Python is about to read the log from this offset on.
EXPORTED void cachemgr_next_epoch(uint64_t offset) {
    static uint64_t freed;
    epoch++;
    if (offset - freed > 1 << 20) {
        fallocate(log_descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, offset);
        freed = offset;
    }
}

void lose_event(void) {
    cachemgr_lost++;
    cachemgr_logged++;
}

void start_in_child(bool is_traceable) {
    cachemgr_active = 1;
    bool is_known = readlink("/proc/self/exe", event_log.program, PATH_MAX - 1) > 0;
    if (is_traceable && is_known && !cachemgr_lost)
        emit(STARTED, event_log.family, getpid(), event_log.program);
}

// The program may have closed the log, and opened a file of its own under that number.
static bool is_log(int descriptor) {
    struct stat status;
    return !fstat(descriptor, &status) && status.st_ino == event_log.inode && !status.st_nlink;
}

static int reopen_log(void) {
    struct stat status;
    if (stat(event_log.path, &status) || status.st_ino != event_log.inode || status.st_nlink) return -1;
    return open(event_log.path, O_WRONLY | O_APPEND | O_CLOEXEC);
}

void emit(enum kind kind, uint32_t family, uint64_t stamp, const char *name) {
    int saved = errno, cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    uint64_t thread = event_log.family ? event_log.thread : (uintptr_t)pthread_self();
    struct header header = {thread, stamp, family, strnlen(name, PATH_MAX), kind};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)name, header.length}};
    int descriptor = is_log(log_descriptor) ? log_descriptor : -1;
    int reopened = descriptor < 0 ? descriptor = reopen_log() : -1;
    if (writev(descriptor, parts, COUNT(parts)) != (ssize_t)(sizeof header + header.length)) lose_event();
    if (reopened >= 0) close(reopened);
    cachemgr_logged++;
    pthread_setcancelstate(cancellation, NULL);
    errno = saved;
}

static uint64_t thread_and_epoch(void) { return (uintptr_t)pthread_self() ^ epoch * 0x9e3779b97f4a7c15u; }

static bool is_news(uint64_t topic, const char *name) {
    uint64_t hash = hash_text(thread_and_epoch() + topic, name);
    return atomic_exchange(&recent_events[hash % COUNT(recent_events)], hash) != hash;
}

bool is_first_use(int descriptor, bool writing) {
    if (descriptor < 0) return false;
    uint64_t mark = thread_and_epoch() + descriptor;
    _Atomic uint64_t *slot = &recent_descriptors[writing][descriptor % COUNT(*recent_descriptors)];
    return *slot != mark && atomic_exchange(slot, mark) != mark;
}

void note(enum kind kind, uint64_t stamp, const char *name) {
    if (name && is_news(kind + (stamp << 8), name)) emit(kind, event_log.family, stamp, name);
}

// An empty path stands for the descriptor itself.
bool absolute_path(int directory, const char *path, char result[PATH_MAX]) {
    ssize_t length = 0;
    if (*path != '/' && directory == AT_FDCWD) {
        length = getcwd(result, PATH_MAX) ? (ssize_t)strlen(result) : -1;
    } else if (*path != '/') {
        char link[32];
        snprintf(link, sizeof link, "/proc/self/fd/%d", directory);
        length = readlink(link, result, PATH_MAX - 1);
    }
    if (length < 0) return false;
    const char *separator = length && *path ? "/" : "";
    return snprintf(result + length, PATH_MAX - length, "%s%s", separator, path) < PATH_MAX - length;
}

void note_path(enum kind kind, int directory, const char *path) {
    if (!path || (!*path && directory == AT_FDCWD)) return;
    int saved = errno;
    char absolute[PATH_MAX];
    if (!absolute_path(directory, path, absolute)) {
        if (errno != EBADF && errno != ENOENT) lose_event(); // with these, the call itself fails
    } else if (is_news(kind, absolute)) {
        emit(kind, event_log.family, cachemgr_stamp(kind, absolute), absolute);
    }
    errno = saved;
}
