// Package datadir locks a data directory for one process, and keeps the file that says
// whose it is and which format it has. See docs/format/directory.md.
//
// The identity file is replaced atomically. The only lock is the one on the directory, which
// keeps out other processes.
package datadir
