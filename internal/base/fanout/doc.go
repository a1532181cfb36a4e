// Package fanout runs one call for each of many items, a bounded number at a time.
package fanout
