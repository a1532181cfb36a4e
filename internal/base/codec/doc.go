// Package codec writes and reads the varints and byte strings of hand-coded messages.
// Signed numbers are zigzag varints. Bytes follow their signed length, which is -1 for nil.
package codec
