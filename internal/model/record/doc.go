// Package record holds the record as our own APIs see it, the positions that
// select records, and the rule that routes a record to a partition.
package record
