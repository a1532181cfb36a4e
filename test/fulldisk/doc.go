// Package fulldisk holds the tests of a whole node on a disk that fills: in memory, and on
// a real tmpfs where the system allows a private mount.
package fulldisk
