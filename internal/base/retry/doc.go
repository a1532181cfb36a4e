// Package retry paces loops that try again.
package retry
