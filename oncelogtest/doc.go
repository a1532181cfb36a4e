// Package oncelogtest starts a real oncelog server for one test, with no container and
// no other process.
package oncelogtest
