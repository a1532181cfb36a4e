// Package datadir locks a data directory for one process, and keeps the file that says
// whose it is and which format it has. See docs/format/directory.md.
package datadir
