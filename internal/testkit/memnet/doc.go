// Package memnet is a network in memory for tests, with latency, one-way partitions and
// resets. It blocks only on channels and timers, so it works under testing/synctest.
//
// Its connections behave as TCP's do: bytes arrive in order or not at all, and a cut link
// holds them back until it is healed. They have no deadlines.
package memnet
