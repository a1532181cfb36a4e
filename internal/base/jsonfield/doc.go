// Package jsonfield looks up a field inside a JSON value, without decoding the rest.
//
// A number is returned as it was written, and a field that could be read in more than one way is refused.
// IDs are made from what it returns, so a change to that is a change of the rules.
package jsonfield
