// Numbers with units, as people type them: in any letter case, with spaces around. The command, the
// examples and the benchmarks all read them here. Each function gives NaN for text that is no such
// quantity, so that the caller's check of the range refuses it too.
#pragma once

// "12", "-0.5", "1e3". A long double holds every 64-bit integer.
long double parse_number(const char *text);

// "4096", "512M", "2GiB" (powers of 1024) or "2 GB" (of 1000), from one byte to 2^62.
double parse_bytes(const char *text);

// "50GB/s", "400Gb/s" or "400 Gbps", into bytes a second. Only here the case counts: b is a bit.
double parse_bandwidth(const char *text);

// "5us", "0.2 ms". Only zero may come without a unit.
double parse_seconds(const char *text);

// "0.25" or "25%", from 0 to 1.
double parse_share(const char *text);
