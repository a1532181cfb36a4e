// Package acl names who is calling, what they ask to do, and to what.
//
// A denial outranks any allowance. A List is replaced, never changed, so it needs no lock.
package acl
