// A number for the state of a path. Python digests a file only after native code has read it, so it
// compares the stamp from before the read with the present one.
#include "trace.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15u;
    return hash ^ (hash >> 32);
}

uint64_t hash_text(uint64_t seed, const char *text) {
    uint64_t hash = mix(1, seed);
    while (*text) hash = mix(hash, (unsigned char)*text++);
    return hash;
}

static uint64_t stamp_of_file(const struct stat *status) {
    uint64_t hash = mix(mix(1, status->st_ino), status->st_size);
    hash = mix(mix(hash, status->st_mtim.tv_sec), status->st_mtim.tv_nsec);
    return mix(mix(hash, status->st_ctim.tv_sec), status->st_ctim.tv_nsec);
}

// The sum of its names, since a temporary file that comes and goes changes a directory's times.
static uint64_t stamp_of_listing(const char *path) {
    struct entry {
        uint64_t inode, offset;
        unsigned short size;
        unsigned char type;
        char name[];
    };
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0) return 0;
    _Alignas(struct entry) char entries[2048]; // opendir would allocate
    uint64_t sum = 1;
    for (long size; (size = syscall(SYS_getdents64, directory, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < size;) {
            const struct entry *entry = (const void *)(entries + at);
            if (strcmp(entry->name, "__pycache__")) sum += hash_text(0, entry->name);
            at += entry->size;
        }
    }
    close(directory);
    return sum;
}

// A warm SQLite connection touches only its "-shm" file, and others commit to the "-wal" file beside it.
static uint64_t stamp_of_sqlite_log(const char *path, int stem) {
    char log[PATH_MAX];
    struct stat status;
    snprintf(log, sizeof log, "%.*s-wal", stem, path);
    return stat(log, &status) || !status.st_size ? 0 : mix(status.st_size, status.st_mtim.tv_nsec);
}

// 0 for a path that does not exist.
uint64_t cachemgr_stamp(int kind, const char *path) {
    if (kind == LIST) return stamp_of_listing(path);
    int stem = (int)strlen(path) - 4;
    if (stem > 0 && !strcmp(path + stem, "-shm")) return stamp_of_sqlite_log(path, stem);
    struct stat status;
    if (stat(path, &status)) return 0;
    return S_ISREG(status.st_mode) && kind != EXISTS ? stamp_of_file(&status) : status.st_mode & S_IFMT;
}
