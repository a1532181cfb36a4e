// Package ingest turns files, as people save them, into records.
//
// A Reader streams, and holds at most one row and a small sample of its input.
// Differences of form (compression, encoding, line endings, delimiter, titles, blank
// rows, the spelling of a column's name) give the same records. What could be read
// in two ways is never guessed: the error names the line and the flag that settles it.
//
// The lines format is the exception. It keeps every byte between line feeds, so that
// reading the records back gives the file. A quoted cell keeps its line breaks too.
package ingest
