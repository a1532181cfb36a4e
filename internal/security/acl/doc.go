// Package acl names who is calling, what they ask to do, and to what.
package acl
