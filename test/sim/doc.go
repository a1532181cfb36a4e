// Package sim runs whole clusters in one process, on simulated time, disks and networks,
// through faults that a seed chooses. See docs/simulation.md.
package sim
