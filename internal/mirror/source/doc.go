// Package source connects to the cluster that a mirror copies, and describes it in our own terms. It only reads.
//
// A call's error means that the answer is incomplete, and that asking again may help.
// What can never be copied, or what the source's user may not read, comes back as Skipped.
package source
