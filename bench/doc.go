// Command bench measures oncelog beside its peers and prints a Markdown table
// of medians, ratios and targets. It starts each peer itself, warms it up, and
// interleaves the runs. It needs Linux.
//
// allRows in row.go lists the rows. To add some, write a function that returns them,
// as in produce.go, and name it there.
package main
