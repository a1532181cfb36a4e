// Package ref holds the references to a partition and to a cursor that every layer shares.
// Their CBOR keys are stored, and never change.
package ref
