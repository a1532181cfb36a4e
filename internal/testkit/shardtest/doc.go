// Package shardtest runs machines on the single-node driver, over a file system in memory
// that can lose power and a clock that moves only when told to.
package shardtest
