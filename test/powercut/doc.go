// Package powercut holds the tests that cut the power under a whole node, at every step of
// its I/O, and compare what it recovers with a model.
//
// A seeded workload runs once on a file system in memory, which is copied before each step
// that can change it. Each copy is then recovered several ways: with unsynced writes dropped,
// torn, and kept as a killed process leaves them. ONCELOG_POWERCUT_SEEDS runs more seeds.
package powercut
