//go:build !unix

package datadir

// HandBack does nothing where new files take their access from their directory.
func HandBack(string) error { return nil }
