// Package compat drives the oncelog binary with real Kafka clients and tools.
// docs/testing.md describes the suite. It needs Linux.
package compat
