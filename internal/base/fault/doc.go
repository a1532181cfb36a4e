// Package fault defines the errors that callers can act on. Each has a Code that
// survives the network, and that every protocol maps to its own form.
//
// A Code is public API, and is never renamed or reused. The package has no locks.
package fault
