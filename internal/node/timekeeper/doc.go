// Package timekeeper says how old things are for certain, on a node whose system clock may be wrong.
//
// A node has a steady clock, which counts the time that it has run and the restarts that took
// less than Tolerance. Its history is a list of spans, in each of which the system clock kept
// step with the steady one. Between two spans lies a jump, which is either downtime or a wrong
// clock. One jump cannot tell which, so an age leaves out the jump that followed the event, in
// case the clock was behind then, and the latest jump, in case it is ahead now.
//
// A member of a cluster keeps the history of the time that a majority agrees on.
//
// The lock order is saving, then mu. No I/O is done under mu.
package timekeeper
