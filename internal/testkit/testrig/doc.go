// Package testrig runs real servers as child processes, for the compatibility
// suite and the benchmarks: the oncelog binary, Apache Kafka, or any other
// command. It works on Linux only, since it reads /proc.
//
// Every server listens on loopback, keeps its ports and directory across
// restarts, and dies with the process that started it. One goroutine at a time
// may start or stop a Node; any may read its usage.
package testrig
