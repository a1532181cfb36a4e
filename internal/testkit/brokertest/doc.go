// Package brokertest opens a node and its broker as one value, for tests that call both.
package brokertest
