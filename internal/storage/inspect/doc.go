// Package inspect is what the packages that own files share when they check and repair
// them: a way to report damage, to pace the reading, and to set damaged bytes aside.
// An Inspector belongs to one goroutine.
package inspect
