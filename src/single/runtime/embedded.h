// The files under kernels/, which the build writes into the library.
#pragma once

typedef struct embedded_file {
    const char *path;
    const char *text;
} embedded_file;

// Ends with a null path.
extern const embedded_file embedded_files[];
