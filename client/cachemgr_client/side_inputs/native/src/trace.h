// Tells Python which files, variables and sockets native code uses.
//
// rebind.c points the loaded objects' imports of libc at the hooks of hooks.c and children.c. A hook
// appends an event to a log (events.c) and calls libc. Python reads the log when it next has control.
// A child process loads this same library through LD_PRELOAD, and appends to the same log.
//
// A hook can run on any thread, inside an allocator or a signal handler, or between vfork and exec.
// So it takes no lock, allocates nothing, calls nothing of Python's, and leaves errno as libc set it.
#pragma once
#define _GNU_SOURCE
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if !defined(__linux__) || !(defined(__x86_64__) || defined(__aarch64__))
#error "Only x86-64 and 64-bit ARM Linux are supported"
#endif

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

// log.py has the same letters, and the same header.
enum kind {
    READ = 'r',      // opened a file to read it, or read through an older descriptor
    UPDATE = 'u',    // opened a file to read and write it
    MODIFY = 'm',    // wrote to such a file
    CREATE = 'c',    // created, emptied or replaced a file
    WRITE = 'w',     // changed a path otherwise, or removed it
    TEMPORARY = 't', // had libc make up a name
    STATUS = 's',
    EXISTS = 'e',
    LIST = 'l',
    GLOB = 'g',
    TREE = 'f',
    VARIABLE = 'v',
    NETWORK = 'n',
    START = 'x',   // is about to run a program
    FAILED = 'y',  // could not
    STARTED = 'z', // is that program, and is traced
    CLOCK = 'k',   // only a child reports these two
    ENTROPY = 'q',
};

struct header {
    uint64_t thread; // for a child, the thread that started it
    uint64_t stamp;  // the state of the path before the call, a port, or a process's id
    uint32_t family; // a number for each child with its descendants; 0 for the Python process
    uint16_t length; // of the name that follows
    uint16_t kind;
};

struct log {
    char path[64];
    uint64_t inode;
    char library[PATH_MAX];
    char program[PATH_MAX]; // this and the rest are set in a child
    uint64_t thread;
    uint32_t family;
};
extern struct log event_log;

// On both systems, these registers carry the arguments of every function that is hooked, variadic or not.
#define ARGUMENTS long a, long b, long c, long d, long e, long f, long g
typedef long (*function)(ARGUMENTS);

// Which objects get a hook.
enum group { FILES = 1, SOCKETS = 2, PROCESSES = 4, VARYING = 8 };

struct hook {
    const char *name;
    enum group groups;
    void *replacement;
    function *original;
};
extern const struct hook call_hooks[], process_hooks[]; // each ends with a null name

// events.c
bool is_heard(void);
bool is_observed_thread(void);
void emit(enum kind kind, uint32_t family, uint64_t stamp, const char *name);
void note(enum kind kind, uint64_t stamp, const char *name);
void note_path(enum kind kind, int directory, const char *path);
bool absolute_path(int directory, const char *path, char result[PATH_MAX]);
bool is_first_use(int descriptor, bool writing);
void lose_event(void);
void start_in_child(bool is_traceable);

// stamps.c
EXPORTED uint64_t cachemgr_stamp(int kind, const char *path);
uint64_t hash_text(uint64_t seed, const char *text);

// rebind.c
EXPORTED void cachemgr_rebind(void);

// children.c
bool join_parent(void);
