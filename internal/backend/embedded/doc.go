// Package embedded is the backend that calls a broker in this process.
//
// It keeps no state and has no locks. A topic is a name and an ID, which each call checks
// against the metadata, so that no call reaches a later topic of the same name.
package embedded
