// Package slait reads and writes the data directories of Slait, a time series log.
//
//	DIR/<topic>/<partition>/<first record's Unix nanoseconds, 20 digits>.log
//
// A file is a run of records with no header, padding or checksum. Each is a
// little-endian int64 of Unix nanoseconds, a little-endian int32 length, and a payload.
// A partition's files are read in order of name. Times may repeat or fall.
package slait
