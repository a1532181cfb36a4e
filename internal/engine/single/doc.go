// Package single is the driver of a node that runs alone.
package single
